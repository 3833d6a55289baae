package store

import (
	"context"
	"time"
)

// forgetAtOnce bounds how long forgetting holds up other writes.
const forgetAtOnce = 1000

func (t *tx) Spend(ctx context.Context, scope, id, attempt string, until time.Time) (bool, error) {
	n, err := t.exec(ctx, `INSERT INTO spent (scope, id, attempt, keep_until) VALUES (?, ?, ?, ?)
		ON CONFLICT (scope, id) DO UPDATE SET keep_until = excluded.keep_until WHERE spent.attempt = excluded.attempt`,
		scope, id, orNull(attempt), micros(until))
	return n == 1, err
}

func (t *tx) Origin(ctx context.Context, origin string) (session string, known bool, err error) {
	err = t.one(ctx, "SELECT session, TRUE FROM origins WHERE origin = ?", []any{origin}, &session, &known)
	return session, known, err
}

func (t *tx) PutOrigin(ctx context.Context, origin, session string, until time.Time) error {
	_, err := t.exec(ctx, "INSERT INTO origins (origin, session, keep_until) VALUES (?, ?, NULLIF(?, 0))", origin, session, micros(until))
	return err
}

func (t *tx) Forget(ctx context.Context, now time.Time) (more bool, err error) {
	for table, key := range map[string]string{"spent": "scope, id", "origins": "origin", "revoked": "serial", "commands": "id"} {
		n, err := t.exec(ctx, "DELETE FROM "+table+" WHERE ("+key+") IN (SELECT "+key+" FROM "+table+" WHERE keep_until < ? LIMIT ?)", micros(now), forgetAtOnce)
		if err != nil {
			return false, err
		}
		more = more || n == forgetAtOnce
	}
	return more, nil
}
