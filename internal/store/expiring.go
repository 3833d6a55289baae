package store

import (
	"context"
	"fmt"
	"time"
)

// deleteAtOnce is the most rows that one statement deletes. It limits how long the deletion holds up other writes.
const deleteAtOnce = 1000

// expiring lists the tables whose rows expire. Each has its primary key, the column that holds the expiry, and how long
// a row is kept after that time.
var expiring = []struct {
	table, key, column string
	grace              time.Duration
}{
	{"spent", "scope, id", "keep_until", time.Hour}, // A clock that steps back must not revive a bearer token.
	{"origins", "origin", "keep_until", 0},
	{"revoked", "serial", "keep_until", 0},
	{"serial_ranges", "serials", "keep_until", 0},
	{"receipts", "id", "keep_until", 0},
	{"commands", "id", "keep_until", 0},
	{"approvals", "seq", "expires_at", 24 * time.Hour},
	{"sessions", "seq", "expires_at", 30 * 24 * time.Hour}, // Their tokens, trails, pins and refusals go with them.
}

const (
	// deleteExpired is a format, which takes a table, its key and its expiry column.
	deleteExpired = "DELETE FROM %[1]s WHERE (%[2]s) IN (SELECT %[2]s FROM %[1]s WHERE %[3]s < $2 LIMIT $1)"

	// A pruned record stays, hidden from searches, for as long as a revocation could need it to find a certificate.
	deletePrunedRecords = `DELETE FROM ledger
		WHERE seq IN (SELECT seq FROM ledger WHERE seq <= (SELECT pruned FROM head) ORDER BY seq LIMIT $1)
		AND (expires_at < $2 OR mention <> 0 OR session IS NULL)`

	deletePrunedCheckpoints = `DELETE FROM checkpoints
		WHERE size IN (SELECT size FROM checkpoints WHERE size < (SELECT pruned FROM head) LIMIT $1)`
)

func (t *tx) DeleteExpired(ctx context.Context, now time.Time) (more bool, err error) {
	// A failed statement fails the transaction, so the last statement returns any error.
	deleteBefore := func(statement string, cutoff time.Time) {
		if n, _ := t.count(ctx, statement, deleteAtOnce, micros(cutoff)); n == deleteAtOnce {
			more = true
		}
	}
	for _, e := range expiring {
		deleteBefore(fmt.Sprintf(deleteExpired, e.table, e.key, e.column), now.Add(-e.grace))
	}
	deleteBefore(deletePrunedRecords, now)
	err = t.write(ctx, deletePrunedCheckpoints, deleteAtOnce)
	return more, err
}
