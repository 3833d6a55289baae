package store

import (
	"context"
	"encoding/json"
	"maps"

	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// countRefusal counts a refusal, and keeps r as the session's latest refusal with the same destination, reason, field
// and check. It leaves out the text of a command, which can be long.
func (t *tx) countRefusal(ctx context.Context, r ledger.Record) error {
	r.Details = maps.Clone(r.Details)
	delete(r.Details, "command")
	delete(r.Details, "asked")
	return t.write(ctx, `INSERT INTO refusals (session, destination, reason, field, failed, count, seq, record)
		SELECT seq, $1, $2, $3, $4, 1, CAST($5 AS BIGINT), $6 FROM sessions WHERE id = $7
		ON CONFLICT (session, destination, reason, field, failed)
		DO UPDATE SET count = refusals.count + 1, seq = excluded.seq, record = excluded.record`,
		r.Destination, string(r.Reason), r.Details["field"], r.Details["check"], r.Seq, asJSON(&r), r.Session)
}

// Refusals implements [engine.Store].
func (s *Store) Refusals(ctx context.Context, session int64) (latest []ledger.Record, total int, err error) {
	const query = "SELECT count, record FROM refusals WHERE session = $1 ORDER BY seq DESC"
	err = s.each(ctx, query, []any{session}, func(rows row) error {
		var (
			count int
			text  []byte
		)
		if err := rows.Scan(&count, &text); err != nil {
			return err
		}
		total += count
		latest = append(latest, ledger.Record{})
		return json.Unmarshal(text, &latest[len(latest)-1])
	})
	return latest, total, err
}
