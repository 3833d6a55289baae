package store

import (
	"context"
	"database/sql"
	"embed"
	"fmt"
	"io/fs"
)

// A released migration is never edited: the next change is the next file.
//
//go:embed migrations/*.sql
var migrations embed.FS

// migrate runs the migrations that the database has not had, inside the
// caller's transaction, so that a crash leaves the old schema whole.
func migrate(ctx context.Context, conn *sql.Conn, files fs.FS) error {
	names, err := fs.Glob(files, "migrations/*.sql")
	if err != nil {
		return err
	}
	if _, err := conn.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)"); err != nil {
		return err
	}
	var version int
	if err := conn.QueryRowContext(ctx, "SELECT COALESCE(MAX(version), 0) FROM migrations").Scan(&version); err != nil {
		return err
	}
	if version > len(names) {
		return fmt.Errorf("a later Mayfly wrote it (schema %d; this one knows %d), so run that release or a newer one", version, len(names))
	}
	for _, name := range names[version:] {
		script, err := fs.ReadFile(files, name)
		if err != nil {
			return err
		}
		if _, err := conn.ExecContext(ctx, string(script)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		version++
		if _, err := conn.ExecContext(ctx, "INSERT INTO migrations VALUES (?)", version); err != nil {
			return err
		}
	}
	return nil
}
