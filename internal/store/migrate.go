package store

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
)

// A released migration is never edited: the next change is the next file.
//
//go:embed migrations/*.sql
var migrations embed.FS

// migrate runs the migrations that the database has not had. They share the
// transaction, so a crash leaves the old schema whole, and of replicas that start together one runs them.
func (t *tx) migrate(ctx context.Context, files fs.FS) error {
	names, err := fs.Glob(files, "migrations/*.sql")
	if err != nil {
		return err
	}
	if err := t.inner.script(ctx, "/*pg SELECT pg_advisory_xact_lock(hashtext('mayfly'));*/ CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)"); err != nil {
		return err
	}
	var version int
	if err := t.one(ctx, "SELECT COALESCE(MAX(version), 0) FROM migrations", nil, &version); err != nil {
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
		if err := t.inner.script(ctx, string(script)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		version++
		if err := t.write(ctx, "INSERT INTO migrations VALUES (?)", version); err != nil {
			return err
		}
	}
	return nil
}
