package store

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"
	_ "modernc.org/sqlite" // The driver.

	"github.com/mayfly-ca/mayfly/internal/plumbing/syncmap"
)

const (
	// With synchronous(FULL), a commit in WAL mode survives a power cut. On macOS that also takes fullfsync.
	// A write waits one second for another program's lock.
	writeOptions = "_pragma=busy_timeout(1000)&_pragma=journal_mode(WAL)" +
		"&_pragma=synchronous(FULL)&_pragma=fullfsync(1)&_pragma=foreign_keys(1)" +
		"&_pragma=cache_size(-2048)&_pragma=wal_autocheckpoint(4000)&_pragma=temp_store(MEMORY)"
	readOptions = "_pragma=busy_timeout(1000)&_pragma=query_only(1)"
	readers     = 8
)

// An sqlite is the SQLite [backend]. It has one connection that writes, and a pool of connections that read.
type sqlite struct {
	*statements // for the pool that reads

	writer  sqliteWriter
	lock    *flock.Flock // nil unless this process has the file open
	space   *fileReserve
	closers []func() error
}

func (s *sqlite) reserve() reserve { return s.space }

func openSQLite(ctx context.Context, path string) (_ backend, err error) {
	s := &sqlite{}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.close())
		}
	}()
	// SQLite would create the file readable by everyone, and it gives its journals the file's mode. An existing file is
	// not opened here, because closing it would drop this process's locks on it.
	if f, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = f.Close()
	} else if !errors.Is(err, os.ErrExist) {
		return nil, err
	}
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return nil, err
	}
	lock, err := lockSQLite(path)
	if err != nil {
		return nil, err
	}
	s.lock = lock
	s.space = newFileReserve(s, path)
	// Opening creates the write-ahead log and its index, which need disk space.
	err = s.space.lend(func() error { return s.connect(ctx, path, writeOptions) })
	return s, err
}

// lockSQLite keeps a second server out, because a server on SQLite assumes that it makes every commit itself.
func lockSQLite(path string) (*flock.Flock, error) {
	lock := flock.New(path + ".lock")
	if locked, err := lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, errors.New("another Mayfly has it open; stop that one or, for replicas, use PostgreSQL")
	}
	return lock, nil
}

func fileURL(path, options string) string {
	return (&url.URL{Scheme: "file", Path: path, RawQuery: options}).String()
}

func (s *sqlite) connect(ctx context.Context, path, writerOptions string) error {
	open := func(options string) (*sql.DB, error) {
		db, err := sql.Open("sqlite", fileURL(path, options))
		if err == nil {
			s.closers = append(s.closers, db.Close)
		}
		return db, err
	}
	db, err := open(writerOptions)
	if err != nil {
		return err
	}
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	s.writer = sqliteWriter{&statements{on: conn}, conn}
	s.closers = append(s.closers, conn.Close, s.writer.close)

	if db, err = open(readOptions); err != nil {
		return err
	}
	db.SetMaxOpenConns(readers)
	db.SetMaxIdleConns(readers)
	s.statements = &statements{on: db}
	return nil
}

func (s *sqlite) close() error {
	if s.lock == nil {
		return nil
	}
	// Closing moves the write-ahead log into the database, which needs disk space.
	disconnectErr := s.space.lend(s.disconnect)
	err := errors.Join(disconnectErr, s.lock.Unlock())
	s.lock = nil
	return err
}

func (s *sqlite) disconnect() (err error) {
	for _, f := range slices.Backward(s.closers) {
		err = errors.Join(err, f())
	}
	s.closers = nil
	return err
}

// begin takes SQLite's only write lock, which also locks the head.
func (s *sqlite) begin(ctx context.Context) (transaction, error) {
	return s.writer, s.writer.write(ctx, "BEGIN IMMEDIATE", nil)
}

// An sqliteWriter is the connection that writes. It serves as every [transaction] in turn.
type sqliteWriter struct {
	*statements

	conn *sql.Conn
}

func (w sqliteWriter) write(ctx context.Context, query string, args []any) error {
	_, err := w.count(ctx, query, args)
	return err
}

func (w sqliteWriter) count(ctx context.Context, query string, args []any) (int64, error) {
	stmt, err := w.get(ctx, query) //nolint:sqlclosecheck // The statement is kept for later calls.
	if err != nil {
		return 0, err
	}
	result, err := stmt.ExecContext(ctx, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (w sqliteWriter) script(ctx context.Context, text string) error {
	_, err := w.conn.ExecContext(ctx, text)
	return err
}

func (w sqliteWriter) end(ctx context.Context, commit bool) (err error) {
	if commit {
		if err = w.write(ctx, "COMMIT", nil); err == nil {
			return nil
		}
	}
	_ = w.write(context.WithoutCancel(ctx), "ROLLBACK", nil) // On a full disk, SQLite has rolled back already.
	return err
}

// statements runs queries on a connection or a pool, and prepares each query only once.
type statements struct {
	on interface {
		PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
	}
	prepared syncmap.Map[string, *sql.Stmt] // by query
}

func (*statements) pick(text dialectSQL) string { return text.sqlite }

func (s *statements) get(ctx context.Context, query string) (*sql.Stmt, error) {
	if stmt, ok := s.prepared.Load(query); ok {
		return stmt, nil
	}
	stmt, err := s.on.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	s.prepared.Store(query, stmt)
	return stmt, nil
}

func (s *statements) each(ctx context.Context, query string, args []any, scan func(row) error) error {
	stmt, err := s.get(ctx, query) //nolint:sqlclosecheck // The statement is kept for later calls.
	if err != nil {
		return err
	}
	rows, err := stmt.QueryContext(ctx, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

func (s *statements) close() (err error) {
	for _, stmt := range s.prepared.All {
		err = errors.Join(err, stmt.Close())
	}
	return err
}
