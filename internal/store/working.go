package store

import (
	"context"
	"fmt"
	"time"
)

// forgetAtOnce bounds how long forgetting holds up other writes.
const forgetAtOnce = 1000

// expiring is the working state: each table with its key, its time, and how long after that a row stays.
var expiring = []struct {
	table, key, column string
	grace              time.Duration
}{
	{"spent", "scope, id", "keep_until", time.Hour}, // A clock that steps back must not revive a bearer token.
	{"origins", "origin", "keep_until", 0},
	{"revoked", "serial", "keep_until", 0},
	{"serial_ranges", "serials", "keep_until", 0},
	{"receipts", "id", "keep_until", 0},
	{"commands", "id", "keep_until", 0},
	{"approvals", "seq", "expires_at", 24 * time.Hour},
	{"sessions", "seq", "expires_at", 30 * 24 * time.Hour}, // With their tokens, trails, pins and refusals.
}

func (t *tx) UseNonce(ctx context.Context, scope, id, attempt string, until time.Time) (bool, error) {
	n, err := t.count(ctx, `INSERT INTO spent (scope, id, attempt, keep_until) VALUES ($1, $2, $3, $4)
		ON CONFLICT (scope, id) DO UPDATE SET keep_until = excluded.keep_until WHERE spent.attempt = excluded.attempt`,
		scope, id, orNull(attempt), micros(until))
	return n == 1, err
}

func (q queries) Result(ctx context.Context, attempt string) (result []byte, err error) {
	err = q.one(ctx, "SELECT credential FROM receipts WHERE id = $1", []any{attempt}, &result)
	return result, err
}

func (t *tx) PutResult(ctx context.Context, attempt string, result []byte, until time.Time) error {
	const insert = "INSERT INTO receipts (id, credential, keep_until) VALUES ($1, $2, $3)"
	return t.write(ctx, insert, attempt, string(result), micros(until))
}

func (t *tx) Origin(ctx context.Context, origin string) (session string, known bool, err error) {
	err = t.one(ctx, "SELECT session, TRUE FROM origins WHERE origin = $1", []any{origin}, &session, &known)
	return session, known, err
}

func (t *tx) PutOrigin(ctx context.Context, origin, session string, until time.Time) error {
	return t.write(ctx, "INSERT INTO origins (origin, session, keep_until) VALUES ($1, $2, $3)", origin, session, micros(until))
}

func (t *tx) DeleteExpired(ctx context.Context, now time.Time) (more bool, err error) {
	drop := func(query string, at time.Time) {
		n, _ := t.count(ctx, query, forgetAtOnce, micros(at)) // The last statement returns any failure.
		more = more || n == forgetAtOnce
	}
	for _, e := range expiring {
		drop(fmt.Sprintf("DELETE FROM %[1]s WHERE (%[2]s) IN (SELECT %[2]s FROM %[1]s WHERE %[3]s < $2 LIMIT $1)", e.table, e.key, e.column), now.Add(-e.grace))
	}
	// A pruned record lingers, unseen, while a revocation would need it to find its certificate.
	drop(`DELETE FROM ledger WHERE seq IN (SELECT seq FROM ledger WHERE seq <= (SELECT pruned FROM head) ORDER BY seq LIMIT $1)
		AND (expires_at < $2 OR mention <> 0 OR session IS NULL)`, now)
	err = t.write(ctx, "DELETE FROM checkpoints WHERE size IN (SELECT size FROM checkpoints WHERE size < (SELECT pruned FROM head) LIMIT $1)", forgetAtOnce)
	return more, err
}
