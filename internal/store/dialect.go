package store

import (
	"strings"
	"unicode/utf8"
)

// A dialectSQL is a query, or a part of one, that the two databases need in different words. [reader.pick] chooses
// between them. Every other query is written once and runs unchanged, because both databases accept $1, $2 and so on.
type dialectSQL struct{ sqlite, postgres string }

// postgresTokens turns a migration, which is written for SQLite, into PostgreSQL's. It is applied to no other SQL.
// Released migrations depend on every entry, so entries may be added but not changed.
var postgresTokens = strings.NewReplacer(
	" INTEGER", " BIGINT",
	" BLOB", " BYTEA",
	" TEXT", ` TEXT COLLATE "C"`, // Text then sorts by its bytes, as it does in SQLite.
	" WITHOUT ROWID", "",
	"unixepoch()", "CAST(extract(epoch FROM now()) AS BIGINT)",
	// SQLite reads these as comments.
	"/*pg , seq*/", ", seq",
	"/*pg ::json*/", "::json",
)

// jsonElements returns a subquery for the strings in a JSON array, which is a column or a placeholder.
func (q queries) jsonElements(array string) string {
	return q.pick(dialectSQL{
		sqlite:   "SELECT value FROM json_each(" + array + ")",
		postgres: "SELECT value FROM json_array_elements_text(CAST(" + array + " AS TEXT)::json)",
	})
}

// unindexed returns a column in a form for which SQLite's planner uses no index. PostgreSQL needs no such hint.
func (q queries) unindexed(column string) string {
	return q.pick(dialectSQL{sqlite: "+" + column, postgres: column})
}

// greatest returns an expression for the larger of two values, neither of which may be NULL.
func (q queries) greatest(a, b string) string {
	return q.pick(dialectSQL{sqlite: "MAX", postgres: "GREATEST"}) + "(" + a + ", " + b + ")"
}

// least returns an expression for the smaller of two values, neither of which may be NULL.
func (q queries) least(a, b string) string {
	return q.pick(dialectSQL{sqlite: "MIN", postgres: "LEAST"}) + "(" + a + ", " + b + ")"
}

// storable replaces, in place, the NULs and the invalid UTF-8 that PostgreSQL's text type cannot hold. PostgreSQL would
// otherwise fail the whole commit, and one caller could then make the requests of others fail.
func storable(args []any) []any {
	for i, arg := range args {
		if text, ok := arg.(string); ok && (strings.IndexByte(text, 0) >= 0 || !utf8.ValidString(text)) {
			args[i] = strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", "\ufffd"), "\ufffd")
		}
	}
	return args
}
