package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

func (q queries) Head(ctx context.Context) (h ca.Head, err error) {
	err = q.one(ctx, "SELECT seq, time, policy, roots, standing FROM head", nil, &h.Seq, instant{&h.Time}, &h.Policy, &h.Roots, &h.Standing)
	return h, err
}

func (t *tx) Append(ctx context.Context, records []ca.Record, h ca.Head) error {
	for i := range records {
		r := &records[i]
		text, err := json.Marshal(r)
		if err != nil {
			return err
		}
		mention := r.Seq
		if r.MakesCertificate() {
			mention = 0
		}
		// OR FAIL spares SQLite a journal for undoing this one statement. A failure undoes them all.
		_, err = t.exec(ctx, "INSERT OR FAIL INTO ledger (seq, time, outcome, agent, session, destination, serial, mention, expires_at, record) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
			r.Seq, micros(r.Time), string(r.Outcome), orNull(r.Agent), orNull(r.Session), orNull(r.Destination), orNull(r.Serial), mention, micros(r.ExpiresAt), string(text))
		if err != nil {
			return err
		}
	}
	_, err := t.exec(ctx, "UPDATE head SET seq = ?, time = ?, policy = ?, roots = ?, standing = ? WHERE id = 1",
		h.Seq, micros(h.Time), h.Policy, h.Roots, h.Standing)
	return err
}

// Records implements [ca.Store].
func (s *Store) Records(ctx context.Context, f ca.RecordFilter) ([]ca.Record, error) {
	var where conditions
	// The narrowest filter picks the index. A "+" keeps the planner off the others.
	indexed := ""
	for _, c := range []struct{ column, value string }{{"serial", f.Serial}, {"session", f.Session}, {"agent", f.Agent}, {"destination", f.Destination}} {
		if c.value != "" {
			where.add(indexed+c.column+" = ?", c.value)
			indexed = "+"
		}
	}
	if f.Outcome != "" {
		where.add("outcome = ?", string(f.Outcome))
		if f.Outcome != ca.Issued && f.Serial == "" && f.Session == "" {
			where.add("outcome <> 'issued'")
		}
	}
	for _, bound := range []struct {
		condition string
		at        time.Time
	}{{"seq >= ?", f.Since}, {"seq < ?", f.Until}} {
		if !bound.at.IsZero() {
			seq, err := s.firstFrom(ctx, bound.at)
			if err != nil {
				return nil, err
			}
			where.add(bound.condition, seq)
		}
	}
	clause := where.newestFirst(f.Before, f.Limit)
	return s.records(ctx, clause, where.args...)
}

// Certificate implements [ca.Store].
func (s *Store) Certificate(ctx context.Context, serial string) (*ca.Record, error) {
	records, err := s.records(ctx, " WHERE serial = ? AND mention = 0", serial)
	if len(records) == 0 || err != nil {
		return nil, err
	}
	return &records[0], nil
}

func (q queries) records(ctx context.Context, clause string, args ...any) (records []ca.Record, err error) {
	err = q.each(ctx, "SELECT record FROM ledger"+clause, args, func(rows *sql.Rows) error {
		var text sql.RawBytes
		if err := rows.Scan(&text); err != nil {
			return err
		}
		records = append(records, ca.Record{})
		return json.Unmarshal(text, &records[len(records)-1])
	})
	return records, err
}

// firstFrom returns the seq of the first record at or after a time. Time never
// goes back along the ledger, so halving finds it, and no write pays for an index.
func (q queries) firstFrom(ctx context.Context, from time.Time) (int64, error) {
	head, err := q.Head(ctx)
	low, high := int64(1), head.Seq+1
	for err == nil && low < high {
		middle := low + (high-low)/2
		var at time.Time
		err = q.one(ctx, "SELECT time FROM ledger WHERE seq >= ? ORDER BY seq LIMIT 1", []any{middle}, instant{&at})
		if at.Before(from) {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low, err
}
