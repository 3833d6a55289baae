package store

import (
	"context"
	"encoding/json"
	"time"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
)

func (q queries) Trail(ctx context.Context, session int64) (*policy.Trail, error) {
	trail := &policy.Trail{Pins: map[string]string{}}
	err := q.each(ctx, "SELECT destination, rule, count, last_at, valid_until FROM trails WHERE session = $1 ORDER BY last_at", []any{session}, func(rows row) error {
		var u policy.TrailEntry
		err := rows.Scan(&u.Destination, &u.Rule, &u.Count, instant{&u.Last}, instant{&u.Until})
		trail.Entries = append(trail.Entries, u)
		return err
	})
	if err != nil {
		return nil, err
	}
	return trail, q.each(ctx, "SELECT name, value FROM pins WHERE session = $1", []any{session}, func(rows row) error {
		var name, value string
		err := rows.Scan(&name, &value)
		trail.Pins[name] = value
		return err
	})
}

const upsertTrailEntry = `INSERT INTO trails (session, destination, rule, count, last_at, valid_until)
	VALUES ($1, $2, $3, $4, $5, $6)
	ON CONFLICT (session, destination, rule)
	DO UPDATE SET count = trails.count + excluded.count, last_at = excluded.last_at, `

var addTrailEntry = dialectSQL{
	sqlite:   upsertTrailEntry + "valid_until = MAX(trails.valid_until, excluded.valid_until)",
	postgres: upsertTrailEntry + "valid_until = GREATEST(trails.valid_until, excluded.valid_until)",
}

func (t *tx) AddTrailEntry(ctx context.Context, session int64, e policy.TrailEntry) error {
	return t.write(ctx, t.pick(addTrailEntry), session, e.Destination, e.Rule, e.Count, micros(e.Last), micros(e.Until))
}

func (t *tx) PinParam(ctx context.Context, session int64, name, value string) error {
	return t.write(ctx, "INSERT INTO pins (session, name, value) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING", session, name, value)
}

func (q queries) IdempotencyRecord(ctx context.Context, id string, now time.Time) (r *engine.IdempotencyRecord, err error) {
	err = q.each(ctx, "SELECT credential FROM receipts WHERE id = $1 AND keep_until > $2", []any{id, micros(now)}, func(rows row) error {
		var text []byte
		if err := rows.Scan(&text); err != nil {
			return err
		}
		r = &engine.IdempotencyRecord{}
		return json.Unmarshal(text, r)
	})
	return r, err
}

func (t *tx) PutIdempotencyRecord(ctx context.Context, id string, r *engine.IdempotencyRecord) error {
	return t.write(ctx, "INSERT INTO receipts (id, credential, keep_until) VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET credential = excluded.credential, keep_until = excluded.keep_until",
		id, asJSON(r), micros(r.ExpiresAt))
}
