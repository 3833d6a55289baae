// Package store keeps a deployment's state in SQLite.
//
// One connection writes and a pool reads. Every commit is synced to disk before
// it returns; sharing commits is the business of package ca.
package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"sync"

	_ "modernc.org/sqlite" // The driver.

	"github.com/mayfly-ca/mayfly/ca"
)

const (
	// FULL is what makes a commit in WAL mode outlast a power cut, and on macOS
	// fullfsync is too. A write waits a second for another process's lock.
	writeOptions = "_pragma=busy_timeout(1000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=fullfsync(1)" +
		"&_pragma=foreign_keys(1)&_pragma=cache_size(-16384)&_pragma=wal_autocheckpoint(4000)&_pragma=temp_store(MEMORY)"
	readOptions = "_pragma=busy_timeout(1000)&_pragma=query_only(1)"
	readers     = 8
)

// A Store is a [ca.Store].
type Store struct {
	queries // on the readers

	writing sync.Mutex // held for a transaction
	writer  *statements
	closers []func() error
}

// Open opens the database at path, creating it or migrating it as needed.
func Open(ctx context.Context, path string) (*Store, error) {
	s := &Store{}
	if err := s.open(ctx, path); err != nil {
		return nil, errors.Join(fmt.Errorf("open the database %s: %w", path, err), s.Close())
	}
	return s, nil
}

func (s *Store) open(ctx context.Context, path string) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	// SQLite would make the file readable by all, and gives its journals the same mode.
	// Only a new file is touched: closing an old one would drop this process's locks on it.
	if f, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = f.Close()
	} else if !errors.Is(err, os.ErrExist) {
		return err
	}
	open := func(options string) (*sql.DB, error) {
		db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: options}).String())
		if err == nil {
			s.closers = append(s.closers, db.Close)
		}
		return db, err
	}

	db, err := open(writeOptions)
	if err != nil {
		return err
	}
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	s.writer = &statements{on: conn}
	s.closers = append(s.closers, conn.Close, s.writer.close)
	if err := s.transact(ctx, func(*tx) error { return migrate(ctx, conn, migrations) }); err != nil {
		return err
	}

	if db, err = open(readOptions); err != nil {
		return err
	}
	db.SetMaxOpenConns(readers)
	db.SetMaxIdleConns(readers)
	s.queries = queries{statements: &statements{on: db}}
	return nil
}

// Close waits for the transaction under way and closes the database.
func (s *Store) Close() (err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	for i := len(s.closers) - 1; i >= 0; i-- {
		err = errors.Join(err, s.closers[i]())
	}
	s.closers = nil
	return err
}

// A tx is a [ca.Tx].
type tx struct {
	queries
	failure error // the first; it dooms the commit
}

// Update implements [ca.Store].
func (s *Store) Update(ctx context.Context, f func(ca.Tx) error) error {
	return s.transact(ctx, func(t *tx) error { return f(t) })
}

func (s *Store) transact(ctx context.Context, f func(*tx) error) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	t := &tx{}
	t.queries = queries{statements: s.writer, failure: &t.failure}
	// IMMEDIATE takes SQLite's one write lock, and the head with it.
	if _, err := t.exec(ctx, "BEGIN IMMEDIATE"); err != nil {
		return err
	}
	err := f(t)
	if t.failure != nil {
		err = t.failure
	}
	if err == nil {
		_, err = t.exec(ctx, "COMMIT")
	}
	if err != nil {
		// This fails when SQLite has rolled back by itself, as it does on a full disk.
		_, _ = t.exec(context.WithoutCancel(ctx), "ROLLBACK")
	}
	return err
}
