// Package store keeps a deployment's state in SQLite or PostgreSQL.
//
// Each query is written once, and a [backend] runs it in its own dialect. Every
// commit is on disk before it returns; sharing commits is the business of package ca.
package store

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/mayfly-ca/mayfly/internal/engine"
)

// A backend is a database. Its own methods read what was committed.
type backend interface {
	reader
	// begin starts a transaction. The store has one at a time.
	begin(ctx context.Context) (transaction, error)
	reserve() reserve
	close() error
}

type reader interface {
	// pick returns the text that is written for this database.
	pick(text dialectSQL) string
	// each calls scan for every row.
	each(ctx context.Context, query string, args []any, scan func(row) error) error
}

type row interface{ Scan(dest ...any) error }

type transaction interface {
	reader
	// write may wait for the next method that needs an answer, which then has its error.
	write(ctx context.Context, query string, args []any) error
	// count returns how many rows the statement changed.
	count(ctx context.Context, query string, args []any) (int64, error)
	// script runs statements that have no arguments.
	script(ctx context.Context, text string) error
	// end commits or rolls back.
	end(ctx context.Context, commit bool) error
}

// A Store is a [ca.Store].
type Store struct {
	queries

	backend backend
	writing sync.Mutex // held for a transaction
}

// Open opens the database at location, and sets it up or migrates it as needed.
// An SQLite file can be open only once.
func Open(ctx context.Context, location string) (*Store, error) {
	return openStore(ctx, location, false)
}

// OpenExclusive is [Open] that holds PostgreSQL to that too.
func OpenExclusive(ctx context.Context, location string) (*Store, error) {
	return openStore(ctx, location, true)
}

func openStore(ctx context.Context, location string, alone bool) (_ *Store, err error) {
	var e backend
	if IsPostgres(location) {
		e, err = openPostgres(ctx, location, alone)
	} else {
		e, err = openSQLite(ctx, location)
	}
	if err != nil {
		return nil, fmt.Errorf("open the database %s: %w", Name(location), err)
	}
	s := &Store{queries: queries{e}, backend: e}
	if err := s.transact(ctx, func(t *tx) error { return t.migrate(ctx, migrations) }); err != nil {
		return nil, errors.Join(fmt.Errorf("open the database %s: %w", Name(location), err), e.close())
	}
	return s, nil
}

// Close waits for the transaction under way and closes the database.
func (s *Store) Close() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.backend.close()
}

// A tx is a [ca.Tx].
type tx struct {
	queries

	inner   transaction
	failure error // the first; it dooms the commit
	// The head stays locked, so it is read once.
	head engine.Head
	edge []byte
}

// Update implements [ca.Store].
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
	return s.backend.reserve().cover(ctx, func() error { return runTransaction(ctx, s.backend, f) })
}

func runTransaction(ctx context.Context, e backend, f func(*tx) error) error {
	inner, err := e.begin(ctx)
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

// try runs nothing after a failure: SQLite may have rolled the transaction
// back, and would commit what followed by itself.
func (t *tx) try(f func() error) error {
	if t.failure == nil {
		t.failure = f()
	}
	return t.failure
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
