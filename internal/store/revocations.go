package store

import (
	"context"
	"time"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
)

// skew is how long a certificate stays revoked after it expires, for the sake of servers whose clocks are behind.
const skew = 5 * time.Minute

// scopeColumns has the column for each scope. The tables ledger, commands and serial_ranges use the same names.
var scopeColumns = map[engine.Scope]string{
	engine.ByAgent:       "agent",
	engine.BySession:     "session",
	engine.BySerial:      "serial",
	engine.ByDestination: "destination",
}

func (q queries) Blocks(ctx context.Context) (list []engine.Target, err error) {
	err = q.each(ctx, "SELECT scope, name FROM blocks ORDER BY scope, name", nil, func(rows row) error {
		list = append(list, engine.Target{})
		return rows.Scan(&list[len(list)-1].By, &list[len(list)-1].Name)
	})
	return list, err
}

func (t *tx) PutBlock(ctx context.Context, target engine.Target, blocked bool) error {
	query := "DELETE FROM blocks WHERE scope = $1 AND name = $2"
	if blocked {
		query = "INSERT INTO blocks (scope, name) VALUES ($1, $2) ON CONFLICT DO NOTHING"
	}
	return t.write(ctx, query, string(target.By), target.Name)
}

const upsertSerialRange = `INSERT INTO serial_ranges (serials, agent, session, destination, nested, keep_until)
	VALUES ($1, $2, $3, $4, $5, $6)
	ON CONFLICT (serials) DO UPDATE SET `

var putSerialRange = dialectSQL{
	sqlite:   upsertSerialRange + "keep_until = MAX(serial_ranges.keep_until, excluded.keep_until)",
	postgres: upsertSerialRange + "keep_until = GREATEST(serial_ranges.keep_until, excluded.keep_until)",
}

func (t *tx) PutSerialRange(ctx context.Context, r engine.SerialRange) error {
	nested := r.Session != ""
	return t.write(ctx, t.pick(putSerialRange),
		r.Pattern, r.Agent, r.Session, r.Destination, nested, micros(r.Until.Add(skew)))
}

const insertRevoked = "INSERT INTO revoked (serial, destination, agent, session, revision, revoked_at, keep_until) "

// revokeFrom returns a statement that revokes the serials in a column of the source's rows, and keeps each revocation
// until keepUntil plus the skew. Its arguments are the target's name ($1), the revision ($2), the present time ($3) and
// the skew ($4).
func (t *tx) revokeFrom(source, serialColumn, keepUntil string) string {
	return insertRevoked + "SELECT " + serialColumn + ", destination, agent, session, " +
		"CAST($2 AS BIGINT), CAST($3 AS BIGINT), " + keepUntil + " + $4 FROM " + source +
		" ON CONFLICT (serial) DO UPDATE SET revision = excluded.revision, revoked_at = excluded.revoked_at, " +
		"keep_until = " + t.greatest("revoked.keep_until", "excluded.keep_until")
}

// lastExpiryAtDestination is the latest expiry of any certificate that the roots of a range's destination have signed.
const lastExpiryAtDestination = `COALESCE((
	SELECT MAX(last_expiry) FROM authorities JOIN generations ON authority = id
	WHERE purpose = 'clients' AND authorities.destination = serial_ranges.destination AND NOT removed
), 0)`

func (t *tx) RevokeCertificates(
	ctx context.Context, target engine.Target, revision int64, now time.Time,
) ([]engine.RevocationResult, error) {
	// Errors of writes are ignored here: a failed write fails the transaction, so the final query returns its error.
	revoke := func(source, serialColumn, keepUntil string) {
		statement := t.revokeFrom(source, serialColumn, keepUntil)
		_ = t.write(ctx, statement, target.Name, revision, micros(now), skew.Microseconds())
	}
	ofTarget := scopeColumns[target.By] + " = $1"
	revoke("commands WHERE "+ofTarget+" GROUP BY serial, destination, agent, session", "serial", "MAX(keep_until)")
	if target.By == engine.BySerial {
		// The serial is revoked even if it has expired, because a broker may still hold a connection that it opened.
		// The record with mention = 0 is the one that issued it.
		revoke("ledger WHERE serial = $1 AND mention = 0", "serial", t.greatest("expires_at", "$3"))
	} else {
		ranges := "serial_ranges WHERE " + ofTarget
		if target.By == engine.BySession {
			_ = t.write(ctx, "UPDATE sessions SET revision = $1 WHERE id = $2", revision, target.Name)
		} else {
			ranges += " AND NOT nested" // These are the whole series, which cover their sessions' blocks.
		}
		// No certificate in a range outlasts the range's sessions, or the last certificate of its destination.
		revoke(ranges, "serials", t.greatest("$3", t.least("keep_until", lastExpiryAtDestination)))
		_ = t.write(ctx, "DELETE FROM "+ranges, target.Name)
	}

	var results []engine.RevocationResult
	query := "SELECT destination, COUNT(*) FROM commands WHERE " + ofTarget + " GROUP BY destination"
	err := t.each(ctx, query, []any{target.Name}, func(rows row) error {
		var r engine.RevocationResult
		err := rows.Scan(&r.Destination, &r.Commands)
		results = append(results, r)
		return err
	})
	return results, err
}

func (t *tx) DropSerials(ctx context.Context, destination string) error {
	if err := t.write(ctx, "DELETE FROM serial_ranges WHERE destination = $1", destination); err != nil {
		return err
	}
	return t.write(ctx, "DELETE FROM revoked WHERE destination = $1", destination)
}

func (t *tx) PutRevocation(ctx context.Context, destination string, r engine.Revocation, now time.Time) error {
	return t.write(ctx, insertRevoked+"VALUES ($1, $2, '', '', $3, $4, $5)",
		r.Serials, destination, r.Revision, micros(now), micros(r.KeepUntil))
}

func (t *tx) IsRevoked(ctx context.Context, entries []string) (revoked bool, err error) {
	query := "SELECT TRUE FROM revoked WHERE serial IN (" + t.jsonElements("$1") + ")"
	err = t.one(ctx, query, []any{asJSON(entries)}, &revoked)
	return revoked, err
}

// ValidCertificates implements [engine.Store].
func (s *Store) ValidCertificates(
	ctx context.Context, of engine.Target, before int64, at time.Time,
) ([]engine.RevocationResult, error) {
	// A certificate that was issued more than the longest lifetime ago cannot be valid.
	oldest, err := s.FirstFrom(ctx, at.Add(-policy.MaxTTL-skew))
	if err != nil {
		return nil, err
	}
	var results []engine.RevocationResult
	query := "SELECT destination, COUNT(*), MAX(expires_at) FROM ledger WHERE " + scopeColumns[of.By] + " = $1" +
		" AND seq >= $2 AND seq < $3 AND expires_at > $4 AND mention = 0" +
		" AND " + s.unindexed("session") + " IS NOT NULL GROUP BY " + s.unindexed("destination")
	err = s.each(ctx, query, []any{of.Name, oldest, before, micros(at)}, func(rows row) error {
		var r engine.RevocationResult
		err := rows.Scan(&r.Destination, &r.Certificates, timeColumn{&r.LastExpiry})
		results = append(results, r)
		return err
	})
	return results, err
}

// RevokedOf implements [engine.Store].
func (s *Store) RevokedOf(ctx context.Context, session *engine.Session) ([]string, error) {
	return s.texts(ctx, `SELECT serial FROM revoked WHERE session = $1
		UNION SELECT serial FROM revoked WHERE session = '' AND agent = $2 ORDER BY serial`, session.ID, session.Agent)
}

// Revocations implements [engine.Store].
func (s *Store) Revocations(
	ctx context.Context, destination string, from engine.Revocation, limit int,
) ([]engine.Revocation, error) {
	const query = `SELECT serial, revision, revoked_at, keep_until FROM revoked
		WHERE destination = $1 AND (revision, serial) > ($2, $3) ORDER BY revision, serial LIMIT $4`
	var list []engine.Revocation
	err := s.each(ctx, query, []any{destination, from.Revision, from.Serials, limit}, func(rows row) error {
		var r engine.Revocation
		err := rows.Scan(&r.Serials, &r.Revision, timeColumn{&r.At}, timeColumn{&r.KeepUntil})
		list = append(list, r)
		return err
	})
	return list, err
}

func (q queries) Revisions(ctx context.Context, after int64) (map[string]int64, error) {
	query := "SELECT destination, MAX(revision) FROM revoked WHERE revision > $1 GROUP BY " + q.unindexed("destination")
	revisions := map[string]int64{}
	err := q.each(ctx, query, []any{after}, func(rows row) error {
		var (
			destination string
			revision    int64
		)
		err := rows.Scan(&destination, &revision)
		revisions[destination] = revision
		return err
	})
	return revisions, err
}
