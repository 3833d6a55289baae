package store

import (
	"context"
	"time"
)

// forgetAtOnce bounds how long forgetting holds up other writes.
const forgetAtOnce = 1000

func (t *tx) SpendDelivery(ctx context.Context, environment, id, attempt string, until time.Time) (bool, error) {
	n, err := t.exec(ctx, `INSERT INTO deliveries (environment, id, attempt, keep_until) VALUES (?, ?, ?, ?)
		ON CONFLICT (environment, id) DO UPDATE SET keep_until = excluded.keep_until WHERE deliveries.attempt = excluded.attempt`,
		environment, id, orNull(attempt), micros(until))
	return n == 1, err
}

func (t *tx) Forget(ctx context.Context, now time.Time) (more bool, err error) {
	for table, key := range map[string]string{"deliveries": "environment, id", "revoked": "serial", "commands": "id"} {
		n, err := t.exec(ctx, "DELETE FROM "+table+" WHERE ("+key+") IN (SELECT "+key+" FROM "+table+" WHERE keep_until < ? LIMIT ?)", micros(now), forgetAtOnce)
		if err != nil {
			return false, err
		}
		more = more || n == forgetAtOnce
	}
	return more, nil
}
