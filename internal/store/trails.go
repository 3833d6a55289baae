package store

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
)

func (q queries) Trail(ctx context.Context, session int64) (*policy.Trail, error) {
	trail := &policy.Trail{Pins: map[string]string{}}
	err := q.each(ctx, "SELECT destination, rule, count, last_at, valid_until FROM trails WHERE session = ? ORDER BY last_at", []any{session}, func(rows row) error {
		var u policy.TrailEntry
		err := rows.Scan(&u.Destination, &u.Rule, &u.Count, instant{&u.Last}, instant{&u.Until})
		trail.Entries = append(trail.Entries, u)
		return err
	})
	if err != nil {
		return nil, err
	}
	return trail, q.each(ctx, "SELECT name, value FROM pins WHERE session = ?", []any{session}, func(rows row) error {
		var name, value string
		err := rows.Scan(&name, &value)
		trail.Pins[name] = value
		return err
	})
}

func (t *tx) AddTrailEntry(ctx context.Context, session int64, u policy.TrailEntry) error {
	return t.write(ctx, `INSERT INTO trails (session, destination, rule, count, last_at, valid_until) VALUES (?, ?, ?, ?, ?, ?)
		ON CONFLICT (session, destination, rule) DO UPDATE SET count = trails.count + excluded.count, last_at = excluded.last_at, valid_until = GREATEST(trails.valid_until, excluded.valid_until)`,
		session, u.Destination, u.Rule, u.Count, micros(u.Last), micros(u.Until))
}

func (t *tx) PinParam(ctx context.Context, session int64, name, value string) error {
	return t.write(ctx, "INSERT INTO pins (session, name, value) VALUES (?, ?, ?) ON CONFLICT DO NOTHING", session, name, value)
}

func (q queries) IdempotencyRecord(ctx context.Context, id string, now time.Time) (r *engine.IdempotencyRecord, err error) {
	err = q.each(ctx, "SELECT credential FROM receipts WHERE id = ? AND keep_until > ?", []any{id, micros(now)}, func(rows row) error {
		var text []byte
		r = &engine.IdempotencyRecord{}
		return cmp.Or(rows.Scan(&text), json.Unmarshal(text, r))
	})
	return r, err
}

func (t *tx) PutIdempotencyRecord(ctx context.Context, id string, r *engine.IdempotencyRecord) error {
	return t.write(ctx, "INSERT INTO receipts (id, credential, keep_until) VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET credential = excluded.credential, keep_until = excluded.keep_until",
		id, asJSON(r), micros(r.ExpiresAt))
}
