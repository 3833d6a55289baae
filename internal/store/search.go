package store

import (
	"context"
	"encoding/json"
	"time"

	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// about starts the conditions for f's names. The narrowest picks the index, unless
// the caller has a better one. A "+" keeps the planner off the others.
func about(f ledger.RecordFilter, indexed bool) (where conditions) {
	for _, c := range []struct{ column, value string }{{"serial", f.Serial}, {"session", f.Session}, {"agent", f.Agent}, {"destination", f.Destination}} {
		if c.value != "" && indexed {
			where.add(c.column+" = ?", c.value)
			indexed = false
		} else if c.value != "" {
			where.add("+"+c.column+" = ?", c.value)
		}
	}
	return where
}

// Records implements [ca.Store].
func (s *Store) Records(ctx context.Context, f ledger.RecordFilter) ([]ledger.Record, error) {
	where := about(f, true)
	if f.Outcome != "" {
		where.add("outcome = ?", string(f.Outcome))
		if f.Outcome != ledger.Issued && f.Serial == "" && f.Session == "" {
			where.add("outcome <> 'issued'")
		}
	}
	for _, bound := range []struct {
		condition string
		at        time.Time
	}{{"seq >= ?", f.Since}, {"seq < ?", f.Until}} {
		if !bound.at.IsZero() {
			seq, err := s.FirstFrom(ctx, bound.at)
			if err != nil {
				return nil, err
			}
			where.add(bound.condition, seq)
		}
	}
	where.add("seq > GREATEST(?, (SELECT pruned FROM head))", f.After)
	clause := where.newestFirst(f.Before, f.Limit)
	if f.After > 0 {
		clause = reversed(clause)
	}
	return s.records(ctx, f.MaxBytes, clause, where.args...)
}

// Certificate implements [ca.Store].
func (s *Store) Certificate(ctx context.Context, serial string) (*ledger.Record, error) {
	records, err := s.records(ctx, 0, " WHERE serial = ? AND mention = 0", serial)
	if len(records) == 0 || err != nil {
		return nil, err
	}
	return &records[0], nil
}

// records stops once they have maxBytes, unless that is 0.
func (q queries) records(ctx context.Context, maxBytes int, clause string, args ...any) (records []ledger.Record, err error) {
	size := 0
	err = q.each(ctx, "SELECT record FROM ledger"+clause, args, func(rows row) error {
		var text []byte
		if err := rows.Scan(&text); err != nil {
			return err
		}
		var r ledger.Record
		if err := json.Unmarshal(text, &r); err != nil {
			return err
		}
		records = append(records, r)
		if size += r.Size(); maxBytes > 0 && size >= maxBytes {
			return errPageFull
		}
		return nil
	})
	return records, unlessPageFull(err)
}

// Tallies implements [ca.Store]. Nearly every record is of an issue, so those are
// not read: they are what is left of a span once the others are taken away.
func (s *Store) Tallies(ctx context.Context, f ledger.RecordFilter, edges []time.Time) ([]ledger.Tally, error) {
	head, err := s.Head(ctx)
	if err != nil {
		return nil, err
	}
	tallies, from := make([]ledger.Tally, len(edges)-1), head.Pruned+1
	for i, edge := range edges {
		to, err := s.firstWithin(ctx, edge, from, head.Seq+1)
		if err == nil && i > 0 && from < to {
			tallies[i-1], err = s.tally(ctx, f, from, to)
		}
		from = to
		if err != nil {
			return nil, err
		}
	}
	return tallies, nil
}

// tally counts the records from one seq up to another, between which there is no gap.
func (s *Store) tally(ctx context.Context, f ledger.RecordFilter, from, to int64) (t ledger.Tally, _ error) {
	all, others := about(f, true), about(f, f.Session != "")
	t.Issued = to - from
	if all.text != nil {
		all.add("seq >= ? AND seq < ?", from, to)
		if err := s.one(ctx, "SELECT COUNT(*) FROM ledger"+all.clause(), all.args, &t.Issued); err != nil {
			return t, err
		}
	}
	others.add("seq >= ? AND seq < ? AND outcome IN ('refused', 'verified', 'changed')", from, to)
	if f.Session == "" {
		others.add("outcome <> 'issued'")
	}
	var notIssued int64
	err := s.one(ctx, "SELECT COUNT(*), COUNT(*) FILTER (WHERE outcome = 'refused') FROM ledger"+others.clause(), others.args, &notIssued, &t.Refused)
	t.Issued -= notIssued
	return t, err
}

// FirstFrom implements [ca.Store].
func (q queries) FirstFrom(ctx context.Context, from time.Time) (int64, error) {
	head, err := q.readHead(ctx, " FROM head")
	if err != nil {
		return 0, err
	}
	return q.firstWithin(ctx, from, 1, head.Seq+1)
}

// firstWithin returns the first seq from low on that is no older than from, or else high. Time
// never goes back along the ledger, so halving finds it, and no write pays for an index.
func (q queries) firstWithin(ctx context.Context, from time.Time, low, high int64) (_ int64, err error) {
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
