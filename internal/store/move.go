package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// copyAtOnce is the number of rows in one COPY statement.
const copyAtOnce = 5000

// CopyTo copies every row of an SQLite store into an empty PostgreSQL store in one transaction, and calls done after
// each table. It takes the list of tables from the schema, so it also copies tables that later migrations add.
func (s *Store) CopyTo(ctx context.Context, target *Store, done func(table string, rows int64)) error {
	return target.transact(ctx, func(t *tx) error { return s.copyInto(ctx, t, done) })
}

// tables lists the tables of an SQLite database in the order of their creation. Each table therefore comes after the
// tables to which it refers.
func (q queries) tables(ctx context.Context) ([]string, error) {
	return q.texts(ctx, `SELECT name FROM sqlite_schema
		WHERE type = 'table' AND name NOT LIKE 'sqlite%' AND name <> 'migrations' ORDER BY rowid`)
}

// columns lists the columns of an SQLite table.
func (q queries) columns(ctx context.Context, table string) ([]string, error) {
	return q.texts(ctx, "SELECT name FROM pragma_table_info($1)", table)
}

func (q queries) copyInto(ctx context.Context, t *tx, done func(table string, rows int64)) error {
	to, ok := t.inner.(*pipeline)
	if !ok {
		return errNotAURL
	}
	if err := t.write(ctx, "SET LOCAL idle_in_transaction_session_timeout = 0"); err != nil {
		return err
	}
	if n, err := t.count(ctx, "DELETE FROM head WHERE seq = 0"); err != nil {
		return err
	} else if n == 0 {
		return errors.New("that database holds a deployment already; give an empty database")
	}
	tables, err := q.tables(ctx)
	if err != nil {
		return err
	}
	for _, table := range tables {
		if table == restoredTable {
			if err := to.script(ctx, createRestoredTable); err != nil {
				return err
			}
			continue
		}
		n, err := q.copyTable(ctx, t, to, table)
		if err != nil {
			return fmt.Errorf("%s: %w", table, err)
		}
		done(table, n)
	}
	return nil
}

func (q queries) copyTable(ctx context.Context, t *tx, to *pipeline, table string) (copied int64, _ error) {
	columns, err := q.columns(ctx, table)
	if err != nil {
		return 0, err
	}
	// SQLite stores a boolean as an integer, which COPY does not convert.
	const booleanColumns = `SELECT CAST(attname AS TEXT) FROM pg_attribute
		WHERE attrelid = to_regclass($1) AND atttypid = to_regtype('boolean')`
	booleans, err := t.texts(ctx, booleanColumns, table)
	if err != nil {
		return 0, err
	}
	var page [][]any
	flush := func() error {
		n, err := to.conn.CopyFrom(ctx, pgx.Identifier{table}, columns, pgx.CopyFromRows(page))
		copied += n
		page = page[:0]
		return err
	}
	err = q.each(ctx, "SELECT "+strings.Join(columns, ", ")+" FROM "+table, nil, func(r row) error {
		values := make([]any, len(columns))
		places := make([]any, len(columns))
		for i := range places {
			places[i] = &values[i]
		}
		if err := r.Scan(places...); err != nil {
			return err
		}
		for i, column := range columns {
			if n, ok := values[i].(int64); ok && slices.Contains(booleans, column) {
				values[i] = n != 0
			}
		}
		page = append(page, storable(values))
		if len(page) < copyAtOnce {
			return nil
		}
		return flush()
	})
	if err != nil {
		return 0, err
	}
	err = flush()
	return copied, err
}
