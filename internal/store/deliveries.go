package store

import (
	"context"
	"time"
)

// forgetAtOnce bounds how long forgetting holds up other writes.
const forgetAtOnce = 1000

func (t *tx) SpendDelivery(ctx context.Context, environment, id string, until time.Time) (bool, error) {
	n, err := t.exec(ctx, "INSERT INTO deliveries (environment, id, keep_until) VALUES (?, ?, ?) ON CONFLICT DO NOTHING", environment, id, micros(until))
	return n == 1, err
}

func (t *tx) Forget(ctx context.Context, now time.Time) (bool, error) {
	n, err := t.exec(ctx, "DELETE FROM deliveries WHERE (environment, id) IN (SELECT environment, id FROM deliveries WHERE keep_until < ? LIMIT ?)", micros(now), forgetAtOnce)
	return n == forgetAtOnce, err
}
