package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/mayfly-ca/mayfly/internal/plumbing/atomicfile"
)

// Restore creates the store at location from a file that [Backup] wrote. It restores everything or nothing, and never
// overwrites a store.
func Restore(ctx context.Context, file, location string) error {
	backup := &sqlite{}
	defer backup.disconnect() //nolint:errcheck // The backup was only read.
	version, err := backup.openBackup(ctx, file)
	if err != nil {
		return fmt.Errorf("read the backup %s: %w", file, err)
	}
	if IsPostgres(location) {
		err = restorePostgres(ctx, queries{backup}, version, location)
	} else {
		err = restoreSQLite(file, location)
	}
	if err != nil {
		return fmt.Errorf("restore the database %s: %w", Name(location), err)
	}
	return nil
}

// openBackup opens a backup for reading and checks it. It returns the version of the backup's schema.
func (s *sqlite) openBackup(ctx context.Context, file string) (version int, _ error) {
	if _, err := os.Stat(file); err != nil {
		return 0, fmt.Errorf("%w; give a folder that `mayfly backup` wrote", err)
	}
	q := queries{s}
	err := s.connect(ctx, file, "mode=ro")
	if err == nil {
		err = q.checkIntegrity(ctx)
	}
	if err != nil {
		return 0, fmt.Errorf("%w; restore another backup", err)
	}
	if isBackup, err := hasTable(ctx, s, restoredTable); err != nil {
		return 0, err
	} else if !isBackup {
		return 0, errors.New("it is not a backup; give a folder that `mayfly backup` wrote")
	}
	err = q.one(ctx, schemaVersion, nil, &version)
	return version, err
}

func restoreSQLite(file, path string) error {
	lock, err := lockSQLite(path)
	if err != nil {
		return err
	}
	defer lock.Close()
	// SQLite would replay an old write-ahead log on top of the restored file.
	for _, old := range []string{path, path + "-wal", path + "-shm"} {
		if _, err := os.Lstat(old); err == nil {
			return fmt.Errorf("%s exists, and is never overwritten; move %s* to another folder first", old, path)
		}
	}
	from, err := os.Open(file)
	if err != nil {
		return err
	}
	defer from.Close()
	return atomicfile.CreateFrom(path, 0o600, func(to io.Writer) error {
		_, err := io.Copy(to, from)
		return err
	})
}

func restorePostgres(ctx context.Context, backup queries, version int, location string) error {
	target, err := openPostgres(ctx, location, true)
	if err != nil {
		return err
	}
	defer target.close()
	if used, err := hasTable(ctx, target, "migrations"); err != nil {
		return err
	} else if used {
		return errors.New("it has Mayfly's tables, which are never overwritten; " +
			"rename or drop the database, and create an empty one")
	}
	return runTransaction(ctx, target, func(t *tx) error {
		if err := t.migrateTo(ctx, version); err != nil {
			return err
		}
		return backup.copyInto(ctx, t, func(string, int64) {})
	})
}

var tableExists = dialectSQL{
	sqlite:   "SELECT COUNT(*) > 0 FROM sqlite_schema WHERE name = $1",
	postgres: "SELECT to_regclass($1) IS NOT NULL",
}

func hasTable(ctx context.Context, db backend, name string) (exists bool, _ error) {
	err := queries{db}.one(ctx, db.pick(tableExists), []any{name}, &exists)
	return exists, err
}

// NeedsRecovery reports whether the store was restored from a backup, and [Store.MarkRecovered] has not run since.
func (s *Store) NeedsRecovery(ctx context.Context) (bool, error) {
	return hasTable(ctx, s.backend, restoredTable)
}

// MarkRecovered records that a recovery has finished.
func (s *Store) MarkRecovered(ctx context.Context) error {
	return s.transact(ctx, func(t *tx) error { return t.inner.script(ctx, "DROP TABLE IF EXISTS "+restoredTable) })
}
