// Package store keeps a deployment's state in SQLite or PostgreSQL, and implements [engine.Store]. It also backs up,
// restores and moves a database, and holds disk space in reserve so that a full disk does not stop revocations.
//
// Start at [Store.Update], which runs one transaction. Every commit is on disk before Update returns. Putting many
// requests into one commit is the engine's job.
//
// The files sqlite.go and postgres.go each implement [backend]. Most other files hold the queries for one table or a
// few. A query is written once for both databases, unless it is a [dialectSQL]. The schema is in migrations/.
package store

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/mayfly-ca/mayfly/internal/engine"
)

// A backend is an open database. As a reader, it sees only what has been committed.
type backend interface {
	reader
	// begin starts a transaction. A Store runs one transaction at a time.
	begin(ctx context.Context) (transaction, error)
	reserve() reserve
	close() error
}

// A reader runs queries that return rows.
type reader interface {
	// pick returns the text that is written for this database.
	pick(text dialectSQL) string
	// each calls scan for every row.
	each(ctx context.Context, query string, args []any, scan func(row) error) error
}

type row interface{ Scan(dest ...any) error }

// A transaction is a backend's open transaction. As a reader, it sees its own writes.
type transaction interface {
	reader
	// write may delay the statement until the next call that needs an answer. That call then returns the error.
	write(ctx context.Context, query string, args []any) error
	// count runs a statement, and returns how many rows it changed.
	count(ctx context.Context, query string, args []any) (int64, error)
	// script runs statements that have no arguments.
	script(ctx context.Context, text string) error
	// end commits or rolls back.
	end(ctx context.Context, commit bool) error
}

// A Store is a [engine.Store].
type Store struct {
	queries

	backend backend
	writing sync.Mutex // held for the length of a transaction
}

// Open opens the database at location, and creates or migrates its tables as needed. An SQLite file can be open in only
// one Store at a time.
func Open(ctx context.Context, location string) (*Store, error) {
	return openStore(ctx, location, false)
}

// OpenExclusive is like [Open], but on PostgreSQL it also takes an advisory lock, so that a second server cannot start.
func OpenExclusive(ctx context.Context, location string) (*Store, error) {
	return openStore(ctx, location, true)
}

func openStore(ctx context.Context, location string, exclusive bool) (_ *Store, err error) {
	var db backend
	if IsPostgres(location) {
		db, err = openPostgres(ctx, location, exclusive)
	} else {
		db, err = openSQLite(ctx, location)
	}
	if err != nil {
		return nil, fmt.Errorf("open the database %s: %w", Name(location), err)
	}
	s := &Store{queries: queries{db}, backend: db}
	if err := s.transact(ctx, func(t *tx) error { return t.migrate(ctx, migrations) }); err != nil {
		return nil, errors.Join(fmt.Errorf("open the database %s: %w", Name(location), err), db.close())
	}
	return s, nil
}

// Close waits for the transaction under way and closes the database.
func (s *Store) Close() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.backend.close()
}

// A tx is a [engine.Tx].
type tx struct {
	queries

	inner   transaction
	failure error // the first failure, after which the transaction can only roll back

	// The head stays locked until the transaction ends, so it is read only once.
	head engine.Head
	edge []byte // the right edge of the Merkle tree, as joined hashes
}

// Update implements [engine.Store].
func (s *Store) Update(ctx context.Context, f func(engine.Tx) error) error {
	return s.transact(ctx, func(t *tx) (err error) {
		if t.head, err = t.readHead(ctx, t.pick(lockHead), &t.edge); err != nil {
			return err
		}
		return f(t)
	})
}

func (s *Store) transact(ctx context.Context, f func(*tx) error) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.backend.reserve().wrapTransaction(ctx, func() error { return runTransaction(ctx, s.backend, f) })
}

// runTransaction calls f in a transaction, and commits unless f or any statement has failed.
func runTransaction(ctx context.Context, db backend, f func(*tx) error) error {
	inner, err := db.begin(ctx)
	if err != nil {
		return err
	}
	t := &tx{inner: inner}
	t.reader = txReader{t}
	err = f(t)
	if t.failure != nil {
		err = t.failure
	}
	if err != nil {
		_ = inner.end(context.WithoutCancel(ctx), false) // The database may have rolled back by itself.
		return err
	}
	return inner.end(ctx, true)
}

// try calls f unless the transaction has failed already. SQLite may have rolled a failed transaction back, and would
// then commit each later statement on its own.
func (t *tx) try(f func() error) error {
	if t.failure == nil {
		t.failure = f()
	}
	return t.failure
}

// fail makes the transaction roll back for an error that did not come from the database, and returns the error.
func (t *tx) fail(err error) error {
	if t.failure == nil {
		t.failure = err
	}
	return err
}

func (t *tx) write(ctx context.Context, query string, args ...any) error {
	return t.try(func() error { return t.inner.write(ctx, query, args) })
}

func (t *tx) count(ctx context.Context, query string, args ...any) (changed int64, err error) {
	err = t.try(func() (err error) {
		changed, err = t.inner.count(ctx, query, args)
		return err
	})
	return changed, err
}

// A txReader reads inside a transaction. A read that fails also fails the transaction.
type txReader struct{ tx *tx }

func (r txReader) pick(text dialectSQL) string { return r.tx.inner.pick(text) }

func (r txReader) each(ctx context.Context, query string, args []any, scan func(row) error) error {
	return r.tx.try(func() error { return r.tx.inner.each(ctx, query, args, scan) })
}
