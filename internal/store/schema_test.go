package store

import (
	"io/fs"
	"slices"
	"strings"
	"testing"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

const (
	describeSQLite = `SELECT t.name || '.' || c.name || ' ' || c.type || iif(c."notnull", ' NOT NULL', '')
			|| COALESCE(' DEFAULT ' || c.dflt_value, '') || iif(c.pk, ' KEY', '')
		FROM sqlite_schema AS t, pragma_table_info(t.name) AS c WHERE t.type = 'table'
		UNION ALL SELECT name || ' WITHOUT ROWID' FROM pragma_table_list WHERE wr
		UNION ALL SELECT sql FROM sqlite_schema WHERE type = 'index' AND sql IS NOT NULL`

	describePostgres = `SELECT concat(table_name, '.', column_name, ' ', data_type, ' COLLATE ' || collation_name,
			CASE is_nullable WHEN 'NO' THEN ' NOT NULL' END, ' DEFAULT ' || column_default)
		FROM information_schema.columns WHERE table_schema = current_schema()
		UNION ALL SELECT replace(indexdef, schemaname || '.', '') FROM pg_indexes WHERE schemaname = current_schema()
		UNION ALL SELECT conname || ' ' || pg_get_constraintdef(oid) FROM pg_constraint
		WHERE connamespace = to_regnamespace(current_schema()) AND contype IN ('c', 'f')`
)

// Deployments have run these migrations already, so a new database must get the same schema from them.
func TestTheFirstTwoMigrationsKeepTheirSchema(t *testing.T) {
	t.Parallel()
	location, ctx := NewStore(t), t.Context()
	var db backend
	describe, golden := describeSQLite, "testdata/schema-2-sqlite.txt"
	if IsPostgres(location) {
		describe, golden = describePostgres, "testdata/schema-2-postgres.txt"
		db = Must(openPostgres(ctx, location, false))(t)
	} else {
		db = Must(openSQLite(ctx, location))(t)
	}
	defer db.close()
	Check(t, runTransaction(ctx, db, func(tx *tx) error { return tx.migrateTo(ctx, 2) }))

	got := Must(queries{db}.texts(ctx, describe))(t)
	want := strings.Split(strings.TrimSpace(Read(t, golden)), "\n")
	for _, line := range got {
		if !slices.Contains(want, line) {
			t.Errorf("the schema has %q, and %s does not", line, golden)
		}
	}
	for _, line := range want {
		if !slices.Contains(got, line) {
			t.Errorf("the schema lacks %q", line)
		}
	}
}

// PostgreSQL would ignore an unknown token, because the token is a comment.
func TestEachPostgresTokenInAMigrationIsKnown(t *testing.T) {
	t.Parallel()
	for _, name := range Must(fs.Glob(migrations, "migrations/*.sql"))(t) {
		script := Must(migrations.ReadFile(name))(t)
		for line := range strings.Lines(postgresTokens.Replace(string(script))) {
			if strings.Contains(line, "/*pg") {
				t.Errorf("%s: postgresTokens does not know the token in %q", name, line)
			}
		}
	}
}
