package store

import (
	"context"
	"time"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
)

// skew keeps a certificate revoked past its expiry, for a server whose clock is behind.
const skew = 5 * time.Minute

// scopeColumns are named alike in the ledger, in commands and in serial_ranges.
var scopeColumns = map[engine.Scope]string{engine.ByAgent: "agent", engine.BySession: "session", engine.BySerial: "serial", engine.ByDestination: "destination"}

func (q queries) Blocks(ctx context.Context) (list []engine.Target, err error) {
	err = q.each(ctx, "SELECT scope, name FROM blocks ORDER BY scope, name", nil, func(rows row) error {
		list = append(list, engine.Target{})
		return rows.Scan(&list[len(list)-1].By, &list[len(list)-1].Name)
	})
	return list, err
}

func (t *tx) PutBlock(ctx context.Context, target engine.Target, blocked bool) error {
	query := "DELETE FROM blocks WHERE scope = ? AND name = ?"
	if blocked {
		query = "INSERT INTO blocks (scope, name) VALUES (?, ?) ON CONFLICT DO NOTHING"
	}
	return t.write(ctx, query, string(target.By), target.Name)
}

func (t *tx) PutSerialRange(ctx context.Context, r engine.SerialRange) error {
	return t.write(ctx, `INSERT INTO serial_ranges (serials, agent, session, destination, nested, keep_until)
		VALUES (?, ?, ?, ?, ?, ?)
		ON CONFLICT (serials) DO UPDATE SET keep_until = GREATEST(serial_ranges.keep_until, excluded.keep_until)`,
		r.Pattern, r.Agent, r.Session, r.Destination, r.Session != "", micros(r.Until.Add(skew)))
}

// Each statement that revokes takes the same arguments: the target's name, the revision, the time, and the skew.
const (
	insertRevoked = "INSERT INTO revoked (serial, destination, agent, session, revision, revoked_at, keep_until) "
	revokedAs     = "CAST(?2 AS BIGINT), CAST(?3 AS BIGINT)"
	revokedAgain  = ` ON CONFLICT (serial) DO UPDATE SET revision = excluded.revision, revoked_at = excluded.revoked_at,
		keep_until = GREATEST(revoked.keep_until, excluded.keep_until)`

	// A serial that is named counts even if it has expired: a broker may hold a connection that it opened.
	revokeSerial = insertRevoked + "SELECT serial, destination, agent, session, " + revokedAs + `,
		GREATEST(expires_at, ?3) + ?4 FROM ledger WHERE serial = ?1 AND mention = 0`
	// No certificate of a range outlasts its sessions, or the last one that its destination's roots signed.
	revokeRanges = insertRevoked + "SELECT serials, destination, agent, session, " + revokedAs + `,
		GREATEST(?3, LEAST(keep_until, COALESCE((
			SELECT MAX(last_expiry) FROM authorities JOIN generations ON authority = id
			WHERE purpose = 'clients' AND authorities.destination = serial_ranges.destination AND NOT removed
		), 0))) + ?4 FROM serial_ranges WHERE `
	revokeCommands = insertRevoked + "SELECT serial, destination, agent, session, " + revokedAs + `,
		MAX(keep_until) + ?4 FROM commands WHERE `
)

func (t *tx) RevokeCertificates(ctx context.Context, target engine.Target, revision int64, now time.Time) ([]engine.RevocationResult, error) {
	// A failed write dooms the transaction, so the query at the end returns any error.
	revoke := func(statement string) {
		_ = t.write(ctx, statement+revokedAgain, target.Name, revision, micros(now), skew.Microseconds())
	}
	ofTarget := scopeColumns[target.By] + " = ?1"
	revoke(revokeCommands + ofTarget + " GROUP BY serial, destination, agent, session")
	if target.By == engine.BySerial {
		revoke(revokeSerial)
	} else {
		ranges := ofTarget + " AND NOT nested"
		if target.By == engine.BySession {
			ranges = ofTarget
			_ = t.write(ctx, "UPDATE sessions SET revision = ? WHERE id = ?", revision, target.Name)
		}
		revoke(revokeRanges + ranges)
		_ = t.write(ctx, "DELETE FROM serial_ranges WHERE "+ranges, target.Name)
	}

	var reach []engine.RevocationResult
	query := "SELECT destination, COUNT(*) FROM commands WHERE " + ofTarget + " GROUP BY destination"
	err := t.each(ctx, query, []any{target.Name}, func(rows row) error {
		var r engine.RevocationResult
		err := rows.Scan(&r.Destination, &r.Commands)
		reach = append(reach, r)
		return err
	})
	return reach, err
}

func (t *tx) DropSerials(ctx context.Context, destination string) error {
	if err := t.write(ctx, "DELETE FROM serial_ranges WHERE destination = ?", destination); err != nil {
		return err
	}
	return t.write(ctx, "DELETE FROM revoked WHERE destination = ?", destination)
}

func (t *tx) PutRevocation(ctx context.Context, destination string, r engine.Revocation, now time.Time) error {
	return t.write(ctx, insertRevoked+"VALUES (?, ?, '', '', ?, ?, ?)",
		r.Serials, destination, r.Revision, micros(now), micros(r.KeepUntil))
}

func (t *tx) IsRevoked(ctx context.Context, entries []string) (revoked bool, err error) {
	const query = "SELECT TRUE FROM revoked WHERE serial IN (SELECT value FROM json_each(?))"
	err = t.one(ctx, query, []any{asJSON(entries)}, &revoked)
	return revoked, err
}

// ValidCertificates implements [ca.Store].
func (s *Store) ValidCertificates(ctx context.Context, of engine.Target, before int64, at time.Time) ([]engine.RevocationResult, error) {
	// No certificate that is older than the longest lifetime can be valid.
	oldest, err := s.FirstFrom(ctx, at.Add(-policy.MaxTTL-skew))
	if err != nil {
		return nil, err
	}
	var reach []engine.RevocationResult
	query := "SELECT destination, COUNT(*), MAX(expires_at) FROM ledger WHERE " + scopeColumns[of.By] + ` = ?
		AND seq >= ? AND seq < ? AND expires_at > ? AND mention = 0 AND +session IS NOT NULL GROUP BY +destination`
	err = s.each(ctx, query, []any{of.Name, oldest, before, micros(at)}, func(rows row) error {
		var r engine.RevocationResult
		err := rows.Scan(&r.Destination, &r.Certificates, instant{&r.LastExpiry})
		reach = append(reach, r)
		return err
	})
	return reach, err
}

// RevokedOf implements [ca.Store].
func (s *Store) RevokedOf(ctx context.Context, session *engine.Session) ([]string, error) {
	return s.texts(ctx, `SELECT serial FROM revoked WHERE session = ?
		UNION SELECT serial FROM revoked WHERE session = '' AND agent = ? ORDER BY serial`, session.ID, session.Agent)
}

// Revocations implements [ca.Store].
func (s *Store) Revocations(ctx context.Context, destination string, from engine.Revocation, limit int) ([]engine.Revocation, error) {
	const query = `SELECT serial, revision, revoked_at, keep_until FROM revoked
		WHERE destination = ? AND (revision, serial) > (?, ?) ORDER BY revision, serial LIMIT ?`
	var list []engine.Revocation
	err := s.each(ctx, query, []any{destination, from.Revision, from.Serials, limit}, func(rows row) error {
		var r engine.Revocation
		err := rows.Scan(&r.Serials, &r.Revision, instant{&r.At}, instant{&r.KeepUntil})
		list = append(list, r)
		return err
	})
	return list, err
}

func (q queries) Revisions(ctx context.Context, after int64) (map[string]int64, error) {
	const query = "SELECT destination, MAX(revision) FROM revoked WHERE revision > ? GROUP BY +destination"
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
