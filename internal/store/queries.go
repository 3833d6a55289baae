package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// queries reads, outside a transaction or inside.
type queries struct{ reader }

// one scans the query's row into dest, and leaves dest alone if there is none.
func (q queries) one(ctx context.Context, query string, args []any, dest ...any) error {
	return q.each(ctx, query, args, func(rows row) error { return rows.Scan(dest...) })
}

// texts returns the query's one column.
func (q queries) texts(ctx context.Context, query string, args ...any) (list []string, err error) {
	err = q.each(ctx, query, args, func(rows row) error {
		list = append(list, "")
		return rows.Scan(&list[len(list)-1])
	})
	return list, err
}

// errPageFull ends a query whose rows have filled a page.
var errPageFull = errors.New("the page is full")

func unlessPageFull(err error) error {
	if errors.Is(err, errPageFull) {
		return nil
	}
	return err
}

// conditions builds a WHERE clause from fixed text and bound values.
type conditions struct {
	text []string
	args []any
}

// bind adds a value to the query's arguments, and returns its placeholder.
func (c *conditions) bind(value any) string {
	c.args = append(c.args, value)
	return "$" + strconv.Itoa(len(c.args))
}

// add requires a condition. Every value in the condition must come from [conditions.bind].
func (c *conditions) add(condition string) { c.text = append(c.text, condition) }

func (c *conditions) clause() string {
	return " WHERE " + strings.Join(append(c.text, "TRUE"), " AND ")
}

// An order is the order of a page's rows.
type order string

const (
	newestFirst order = "seq DESC"
	oldestFirst order = "seq"
)

// page returns the end of a query for one page. A limit below 0 selects all rows.
func (c *conditions) page(by order, before int64, limit int) string {
	if before > 0 {
		c.add("seq < " + c.bind(before))
	}
	if limit < 0 {
		limit = math.MaxInt32
	}
	return c.clause() + " ORDER BY " + string(by) + " LIMIT " + c.bind(limit)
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
	*i.to = (time.Time{})
	if n.Int64 != 0 {
		*i.to = time.UnixMicro(n.Int64).UTC()
	}
	return err
}

func first[T any](list []*T, err error) (*T, error) {
	if err != nil || len(list) == 0 {
		return nil, err
	}
	return list[0], nil
}

// asJSON encodes what cannot fail to encode.
func asJSON[T []string | map[string]string | engine.Report | policy.Values | *engine.IdempotencyRecord | *ledger.Record](v T) string {
	text, _ := json.Marshal(v) //nolint:errchkjson // See above.
	return string(text)
}
