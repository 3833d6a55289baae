package store

import (
	"context"
	"encoding/json"
	"time"

	"github.com/mayfly-ca/mayfly/internal/engine"
)

// The table "receipts" holds what a caller gets again if it repeats an attempt: a credential, or another call's result.

func (q queries) IdempotencyRecord(ctx context.Context, id string, now time.Time) (*engine.IdempotencyRecord, error) {
	const query = "SELECT credential FROM receipts WHERE id = $1 AND keep_until > $2"
	var record *engine.IdempotencyRecord
	err := q.each(ctx, query, []any{id, micros(now)}, func(rows row) error {
		var text []byte
		if err := rows.Scan(&text); err != nil {
			return err
		}
		record = &engine.IdempotencyRecord{}
		return json.Unmarshal(text, record)
	})
	return record, err
}

func (t *tx) PutIdempotencyRecord(ctx context.Context, id string, r *engine.IdempotencyRecord) error {
	const upsert = `INSERT INTO receipts (id, credential, keep_until) VALUES ($1, $2, $3)
		ON CONFLICT (id) DO UPDATE SET credential = excluded.credential, keep_until = excluded.keep_until`
	return t.write(ctx, upsert, id, asJSON(r), micros(r.ExpiresAt))
}

func (q queries) Result(ctx context.Context, attempt string) (result []byte, err error) {
	err = q.one(ctx, "SELECT credential FROM receipts WHERE id = $1", []any{attempt}, &result)
	return result, err
}

func (t *tx) PutResult(ctx context.Context, attempt string, result []byte, until time.Time) error {
	const insert = "INSERT INTO receipts (id, credential, keep_until) VALUES ($1, $2, $3)"
	return t.write(ctx, insert, attempt, string(result), micros(until))
}

func (t *tx) UseNonce(ctx context.Context, scope, id, attempt string, until time.Time) (bool, error) {
	// An empty attempt is stored as NULL, which equals nothing, so its nonce can never be used again.
	const upsert = `INSERT INTO spent (scope, id, attempt, keep_until) VALUES ($1, $2, $3, $4)
		ON CONFLICT (scope, id) DO UPDATE SET keep_until = excluded.keep_until WHERE spent.attempt = excluded.attempt`
	n, err := t.count(ctx, upsert, scope, id, orNull(attempt), micros(until))
	return n == 1, err
}
