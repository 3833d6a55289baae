package store

import (
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"
)

// Queries and migrations are written for SQLite, but with GREATEST and LEAST for its MAX
// and MIN of two. These are all the ways in which PostgreSQL wants them otherwise.
var rewrites = []struct {
	pattern *regexp.Regexp
	with    string
}{
	{regexp.MustCompile(`/\*pg (.*?)\*/`), "$1"},
	{regexp.MustCompile(`json_each\((.*?)\)`), "json_array_elements_text(CAST($1 AS TEXT)::json)"},
	{regexp.MustCompile(`unixepoch\(\)`), "CAST(extract(epoch FROM now()) AS BIGINT)"},
	// Hints for SQLite's planner and its storage.
	{regexp.MustCompile(`likelihood\((.*?), [\d.]+\)|\+(\w)| OR FAIL| WITHOUT ROWID`), "$1$2"},
}

// types are for migrations. Text sorts by its bytes, as in SQLite.
var types = strings.NewReplacer(" INTEGER", " BIGINT", " BLOB", " BYTEA", " TEXT", ` TEXT COLLATE "C"`)

var (
	placeholder = regexp.MustCompile(`\?\d*`)
	translated  sync.Map
)

func forPostgres(query string) string {
	cached, _ := translated.Load(query)
	text, ok := cached.(string)
	if ok {
		return text
	}
	text = query
	for _, r := range rewrites {
		text = r.pattern.ReplaceAllString(text, r.with)
	}
	n := 0
	text = placeholder.ReplaceAllStringFunc(text, func(mark string) string {
		n++
		if mark != "?" {
			return "$" + mark[1:]
		}
		return "$" + strconv.Itoa(n)
	})
	translated.Store(query, text)
	return text
}

// storable replaces what PostgreSQL's text cannot hold. Its refusal would fail
// the whole commit, and so let one caller fail the requests of others.
func storable(args []any) []any {
	for i, arg := range args {
		if text, ok := arg.(string); ok && (strings.IndexByte(text, 0) >= 0 || !utf8.ValidString(text)) {
			args[i] = strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", "\ufffd"), "\ufffd")
		}
	}
	return args
}
