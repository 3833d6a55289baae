package store

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
)

// migrations are written for SQLite, and [postgresTokens] adapts them to PostgreSQL. Never edit a released migration:
// put each change in a new file.
//
//go:embed migrations/*.sql
var migrations embed.FS

const (
	createMigrationsTable = "CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)"
	schemaVersion         = "SELECT COALESCE(MAX(version), 0) FROM migrations"
)

// startMigrating makes replicas that start together take turns. An SQLite transaction already excludes all others.
var startMigrating = dialectSQL{
	sqlite:   createMigrationsTable,
	postgres: "SELECT pg_advisory_xact_lock(hashtext('mayfly')); " + createMigrationsTable,
}

// migrate runs the migrations that the database has not had yet. They all run in this transaction, so a crash leaves
// the old schema intact. If several replicas start together, only one of them runs the migrations.
func (t *tx) migrate(ctx context.Context, files fs.FS) error {
	names, err := fs.Glob(files, "migrations/*.sql")
	if err != nil {
		return err
	}
	if err := t.inner.script(ctx, t.pick(startMigrating)); err != nil {
		return err
	}
	var version int
	if err := t.one(ctx, schemaVersion, nil, &version); err != nil {
		return err
	}
	if version > len(names) {
		return errLaterSchema(version, len(names))
	}
	for _, name := range names[version:] {
		script, err := fs.ReadFile(files, name)
		if err != nil {
			return err
		}
		text := t.pick(dialectSQL{sqlite: string(script), postgres: postgresTokens.Replace(string(script))})
		if err := t.inner.script(ctx, text); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		version++
		if err := t.write(ctx, "INSERT INTO migrations VALUES ($1)", version); err != nil {
			return err
		}
	}
	return nil
}

// migrateTo gives an empty database the schema of one version.
func (t *tx) migrateTo(ctx context.Context, version int) error {
	return t.migrate(ctx, firstMigrations{migrations, version})
}

// firstMigrations hides the migrations after a version.
type firstMigrations struct {
	fs.FS

	version int
}

func (f firstMigrations) Glob(pattern string) ([]string, error) {
	names, err := fs.Glob(f.FS, pattern)
	if err != nil {
		return nil, err
	}
	if f.version > len(names) {
		return nil, errLaterSchema(f.version, len(names))
	}
	return names[:f.version], nil
}

func errLaterSchema(found, known int) error {
	return fmt.Errorf("a later Mayfly wrote it (schema %d; this one knows %d), so run that release or a newer one",
		found, known)
}
