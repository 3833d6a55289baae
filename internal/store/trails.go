package store

import (
	"context"

	"github.com/mayfly-ca/mayfly/ca/policy"
)

func (q queries) Trail(ctx context.Context, session int64) (*policy.Trail, error) {
	trail := &policy.Trail{Pins: map[string]string{}}
	const query = `SELECT destination, rule, count, last_at, valid_until FROM trails
		WHERE session = $1 ORDER BY last_at`
	err := q.each(ctx, query, []any{session}, func(rows row) error {
		var e policy.TrailEntry
		err := rows.Scan(&e.Destination, &e.Rule, &e.Count, timeColumn{&e.Last}, timeColumn{&e.Until})
		trail.Entries = append(trail.Entries, e)
		return err
	})
	if err != nil {
		return nil, err
	}
	err = q.each(ctx, "SELECT name, value FROM pins WHERE session = $1", []any{session}, func(rows row) error {
		var name, value string
		err := rows.Scan(&name, &value)
		trail.Pins[name] = value
		return err
	})
	return trail, err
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
	const insert = "INSERT INTO pins (session, name, value) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING"
	return t.write(ctx, insert, session, name, value)
}
