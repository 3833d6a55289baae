package store

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"sync"
	"time"
)

// statements prepares each query once.
type statements struct {
	on interface {
		PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
	}
	prepared sync.Map // query → *sql.Stmt
}

func (s *statements) get(ctx context.Context, query string) (*sql.Stmt, error) {
	cached, _ := s.prepared.Load(query)
	if stmt, ok := cached.(*sql.Stmt); ok {
		return stmt, nil
	}
	stmt, err := s.on.PrepareContext(ctx, query)
	if err == nil {
		s.prepared.Store(query, stmt)
	}
	return stmt, err
}

func (s *statements) close() (err error) {
	for _, cached := range s.prepared.Range {
		if stmt, ok := cached.(*sql.Stmt); ok {
			err = errors.Join(err, stmt.Close())
		}
	}
	return err
}

// queries runs SQL, on the readers or inside a transaction.
type queries struct {
	*statements
	failure *error // in a transaction, where its first failure is kept
}

// try runs f on a prepared query. A transaction runs nothing after a failure:
// SQLite may have rolled it back, and would commit what followed by itself.
func (q queries) try(ctx context.Context, query string, f func(*sql.Stmt) error) error {
	if q.failure != nil && *q.failure != nil && query != "ROLLBACK" {
		return *q.failure
	}
	stmt, err := q.get(ctx, query)
	if err == nil {
		err = f(stmt)
	}
	if q.failure != nil && *q.failure == nil {
		*q.failure = err
	}
	return err
}

// exec returns how many rows it changed.
func (q queries) exec(ctx context.Context, query string, args ...any) (changed int64, err error) {
	err = q.try(ctx, query, func(stmt *sql.Stmt) error {
		result, err := stmt.ExecContext(ctx, args...)
		if err == nil {
			changed, err = result.RowsAffected()
		}
		return err
	})
	return changed, err
}

// each calls scan for every row.
func (q queries) each(ctx context.Context, query string, args []any, scan func(*sql.Rows) error) error {
	return q.try(ctx, query, func(stmt *sql.Stmt) error {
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
	})
}

// one scans the query's row into dest, and leaves dest alone if there is none.
func (q queries) one(ctx context.Context, query string, args []any, dest ...any) error {
	return q.each(ctx, query, args, func(rows *sql.Rows) error { return rows.Scan(dest...) })
}

// conditions builds a WHERE clause from fixed text and bound values.
type conditions struct {
	text []string
	args []any
}

func (c *conditions) add(condition string, args ...any) {
	c.text, c.args = append(c.text, condition), append(c.args, args...)
}

// newestFirst ends a query for one page.
func (c *conditions) newestFirst(before int64, limit int) string {
	if before > 0 {
		c.add("seq < ?", before)
	}
	c.args = append(c.args, limit)
	return " WHERE " + strings.Join(append(c.text, "TRUE"), " AND ") + " ORDER BY seq DESC LIMIT ?"
}

// orNull keeps an empty value out of an index.
func orNull(s string) any {
	if s == "" {
		return nil
	}
	return s
}

func micros(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMicro()
}

// instant scans a column that micros wrote.
type instant struct{ to *time.Time }

func (i instant) Scan(column any) error {
	var n sql.NullInt64
	err := n.Scan(column)
	if *i.to = (time.Time{}); n.Int64 != 0 {
		*i.to = time.UnixMicro(n.Int64).UTC()
	}
	return err
}
