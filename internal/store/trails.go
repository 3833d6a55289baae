package store

import (
	"context"
	"database/sql"

	"github.com/mayfly-ca/mayfly/ca"
)

func (q queries) Trail(ctx context.Context, session int64) (*ca.Trail, error) {
	trail := &ca.Trail{Pins: map[string]string{}}
	err := q.each(ctx, "SELECT destination, rule, count, last_at, valid_until FROM trails WHERE session = ? ORDER BY last_at", []any{session}, func(rows *sql.Rows) error {
		var u ca.Use
		err := rows.Scan(&u.Destination, &u.Rule, &u.Count, instant{&u.Last}, instant{&u.Until})
		trail.Uses = append(trail.Uses, u)
		return err
	})
	if err != nil {
		return nil, err
	}
	return trail, q.each(ctx, "SELECT name, value FROM pins WHERE session = ?", []any{session}, func(rows *sql.Rows) error {
		var name, value string
		err := rows.Scan(&name, &value)
		trail.Pins[name] = value
		return err
	})
}

func (t *tx) Extend(ctx context.Context, session int64, u ca.Use) error {
	_, err := t.exec(ctx, `INSERT INTO trails (session, destination, rule, count, last_at, valid_until) VALUES (?, ?, ?, ?, ?, ?)
		ON CONFLICT (session, destination, rule) DO UPDATE SET count = trails.count + excluded.count, last_at = excluded.last_at, valid_until = MAX(trails.valid_until, excluded.valid_until)`,
		session, u.Destination, u.Rule, u.Count, micros(u.Last), micros(u.Until))
	return err
}

func (t *tx) Pin(ctx context.Context, session int64, name, value string) error {
	_, err := t.exec(ctx, "INSERT INTO pins (session, name, value) VALUES (?, ?, ?) ON CONFLICT DO NOTHING", session, name, value)
	return err
}
