package store

import (
	"context"
	"encoding/json"
	"time"

	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// nameConditions returns the conditions for the serial, session, agent and destination in f. If useIndex is set, the
// narrowest of them chooses the index. SQLite's planner is kept off the indexes of all the others.
func (q queries) nameConditions(f ledger.RecordFilter, useIndex bool) (where conditions) {
	narrowestFirst := []struct{ column, value string }{
		{"serial", f.Serial}, {"session", f.Session}, {"agent", f.Agent}, {"destination", f.Destination},
	}
	for _, name := range narrowestFirst {
		if name.value == "" {
			continue
		}
		column := name.column
		if !useIndex {
			column = q.unindexed(column)
		}
		where.add(column + " = " + where.bind(name.value))
		useIndex = false
	}
	return where
}

// notIssued repeats the condition of the partial index on outcomes, so that the planner can use that index.
const notIssued = "outcome <> 'issued'"

// Records implements [engine.Store].
func (s *Store) Records(ctx context.Context, f ledger.RecordFilter) ([]ledger.Record, error) {
	where := s.nameConditions(f, true)
	if f.Outcome != "" {
		where.add("outcome = " + where.bind(string(f.Outcome)))
		hasNarrowerIndex := f.Serial != "" || f.Session != ""
		if f.Outcome != ledger.Issued && !hasNarrowerIndex {
			where.add(notIssued)
		}
	}
	if !f.Since.IsZero() {
		seq, err := s.FirstFrom(ctx, f.Since)
		if err != nil {
			return nil, err
		}
		where.add("seq >= " + where.bind(seq))
	}
	if !f.Until.IsZero() {
		seq, err := s.FirstFrom(ctx, f.Until)
		if err != nil {
			return nil, err
		}
		where.add("seq < " + where.bind(seq))
	}
	where.add("seq > " + s.greatest(where.bind(f.After), "(SELECT pruned FROM head)"))
	by := newestFirst
	if f.After > 0 {
		by = oldestFirst
	}
	clause := where.page(by, f.Before, f.Limit)
	return s.records(ctx, f.MaxBytes, clause, where.args...)
}

// Certificate implements [engine.Store].
func (s *Store) Certificate(ctx context.Context, serial string) (*ledger.Record, error) {
	return firstValue(s.records(ctx, 0, " WHERE serial = $1 AND mention = 0", serial))
}

// records returns the records that a clause selects. Unless maxBytes is 0, it stops once their sizes reach maxBytes.
func (q queries) records(ctx context.Context, maxBytes int, clause string, args ...any) ([]ledger.Record, error) {
	var records []ledger.Record
	size := 0
	err := q.each(ctx, "SELECT record FROM ledger"+clause, args, func(rows row) error {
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

// Tallies implements [engine.Store]. Nearly every record has the outcome "issued", so those records are not read. Their
// number is the length of a span less the number of other records in it.
func (s *Store) Tallies(ctx context.Context, f ledger.RecordFilter, edges []time.Time) ([]ledger.Tally, error) {
	head, err := s.Head(ctx)
	if err != nil {
		return nil, err
	}
	tallies := make([]ledger.Tally, len(edges)-1)
	from := head.Pruned + 1
	for i, edge := range edges {
		to, err := s.searchByTime(ctx, edge, from, head.Seq+1)
		if err != nil {
			return nil, err
		}
		if i > 0 && from < to {
			if tallies[i-1], err = s.tally(ctx, f, from, to); err != nil {
				return nil, err
			}
		}
		from = to
	}
	return tallies, nil
}

// tally counts the records whose seq is at least from and below to. None of them may have been pruned.
func (s *Store) tally(ctx context.Context, f ledger.RecordFilter, from, to int64) (ledger.Tally, error) {
	total := to - from
	if all := s.nameConditions(f, true); all.text != nil {
		all.add("seq >= " + all.bind(from))
		all.add("seq < " + all.bind(to))
		if err := s.one(ctx, "SELECT COUNT(*) FROM ledger"+all.clause(), all.args, &total); err != nil {
			return ledger.Tally{}, err
		}
	}

	// Only a session's index is narrower than the index on outcomes.
	others := s.nameConditions(f, f.Session != "")
	others.add("seq >= " + others.bind(from))
	others.add("seq < " + others.bind(to))
	others.add("outcome IN ('refused', 'verified', 'changed')")
	if f.Session == "" {
		others.add(notIssued)
	}
	query := "SELECT COUNT(*), COUNT(*) FILTER (WHERE outcome = 'refused') FROM ledger" + others.clause()
	var otherCount, refused int64
	err := s.one(ctx, query, others.args, &otherCount, &refused)
	return ledger.Tally{Issued: total - otherCount, Refused: refused}, err
}

// FirstFrom implements [engine.Store].
func (q queries) FirstFrom(ctx context.Context, from time.Time) (int64, error) {
	head, err := q.readHead(ctx, selectHead)
	if err != nil {
		return 0, err
	}
	return q.searchByTime(ctx, from, 1, head.Seq+1)
}

// searchByTime returns the first seq, at least low and below high, whose record is no older than from. It returns high
// if there is none. Time never goes back along the ledger, so a binary search works and no write pays for an index.
func (q queries) searchByTime(ctx context.Context, from time.Time, low, high int64) (int64, error) {
	const query = "SELECT time FROM ledger WHERE seq >= $1 ORDER BY seq LIMIT 1"
	for low < high {
		middle := low + (high-low)/2
		var at time.Time
		if err := q.one(ctx, query, []any{middle}, timeColumn{&at}); err != nil {
			return 0, err
		}
		if at.Before(from) {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low, nil
}
