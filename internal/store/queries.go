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

// queries has the methods that read. They work both inside a transaction and outside.
type queries struct{ reader }

// one scans the query's row into dest. If there is no row, it leaves dest unchanged.
func (q queries) one(ctx context.Context, query string, args []any, dest ...any) error {
	return q.each(ctx, query, args, func(rows row) error { return rows.Scan(dest...) })
}

// texts returns the values of a query that has one text column.
func (q queries) texts(ctx context.Context, query string, args ...any) (list []string, err error) {
	err = q.each(ctx, query, args, func(rows row) error {
		list = append(list, "")
		return rows.Scan(&list[len(list)-1])
	})
	return list, err
}

// errPageFull ends a query whose rows have filled a page.
var errPageFull = errors.New("the page is full")

// unlessPageFull returns err, or nil if err only says that the page is full.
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

// orNull turns an empty string into NULL, which keeps the row out of partial and unique indexes.
func orNull(s string) any {
	if s == "" {
		return nil
	}
	return s
}

// micros returns a time as it is stored: in microseconds since 1970, with 0 for the zero time.
func micros(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMicro()
}

// A timeColumn scans a column that holds the result of [micros].
type timeColumn struct{ to *time.Time }

func (c timeColumn) Scan(column any) error {
	var n sql.NullInt64
	err := n.Scan(column)
	*c.to = time.Time{}
	if n.Int64 != 0 {
		*c.to = time.UnixMicro(n.Int64).UTC()
	}
	return err
}

// first returns the first result of a query, or nil if there is none.
func first[T any](list []*T, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	var found *T
	if len(list) > 0 {
		found = list[0]
	}
	return found, nil
}

// firstValue is like [first], for a query that returns values and not pointers.
func firstValue[T any](list []T, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	var found *T
	if len(list) > 0 {
		found = &list[0]
	}
	return found, nil
}

// jsonColumn lists the types that are stored as JSON. None of them can fail to encode.
type jsonColumn interface {
	[]string | map[string]string | engine.Report | policy.Values | *engine.IdempotencyRecord | *ledger.Record
}

func asJSON[T jsonColumn](v T) string {
	text, _ := json.Marshal(v) //nolint:errchkjson // No jsonColumn fails to encode.
	return string(text)
}
