package store

import (
	"context"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

// skew keeps a certificate revoked past its expiry, for a server whose clock is behind.
const skew = 5 * time.Minute

// scopeColumns are named alike in the ledger and in commands.
var scopeColumns = map[ca.Scope]string{ca.ByAgent: "agent", ca.BySession: "session", ca.BySerial: "serial", ca.ByDestination: "destination"}

func (q queries) Blocks(ctx context.Context) (list []ca.Target, err error) {
	err = q.each(ctx, "SELECT scope, name FROM blocks ORDER BY scope, name", nil, func(rows row) error {
		list = append(list, ca.Target{})
		return rows.Scan(&list[len(list)-1].By, &list[len(list)-1].Name)
	})
	return list, err
}

func (t *tx) PutBlock(ctx context.Context, target ca.Target, blocked bool) error {
	query := "DELETE FROM blocks WHERE scope = ? AND name = ?"
	if blocked {
		query = "INSERT INTO blocks (scope, name) VALUES (?, ?) ON CONFLICT DO NOTHING"
	}
	return t.write(ctx, query, string(target.By), target.Name)
}

func (t *tx) RevokeCertificates(ctx context.Context, target ca.Target, seq int64, now time.Time) (reach []ca.Reach, err error) {
	// No certificate that is older than the longest lifetime can be valid.
	oldest, err := t.FirstFrom(ctx, now.Add(-ca.MaxTTL-skew))
	if err != nil {
		return nil, err
	}
	// One that is named counts even if it has expired: a broker may hold a connection that it opened.
	validAt := micros(now)
	if target.By == ca.BySerial {
		oldest, validAt = 0, 0
	}
	const insert = "INSERT INTO revoked (serial, destination, session, seq, expires_at, keep_until) "
	column := scopeColumns[target.By]
	if err := t.write(ctx, insert+"SELECT serial, destination, session, CAST(? AS BIGINT), expires_at, GREATEST(expires_at, ?) + ? FROM ledger WHERE "+column+
		" = ? AND seq >= ? AND expires_at > ? AND mention = 0 AND +session IS NOT NULL ON CONFLICT (serial) DO UPDATE SET seq = excluded.seq, keep_until = GREATEST(revoked.keep_until, excluded.keep_until)",
		seq, micros(now), skew.Microseconds(), target.Name, oldest, validAt); err != nil {
		return nil, err
	}
	if err := t.write(ctx, insert+"SELECT serial, destination, session, CAST(? AS BIGINT), 0, MAX(keep_until) + ? FROM commands WHERE "+column+
		" = ? GROUP BY serial, destination, session ON CONFLICT (serial) DO UPDATE SET seq = excluded.seq, keep_until = excluded.keep_until",
		seq, skew.Microseconds(), target.Name); err != nil {
		return nil, err
	}
	err = t.each(ctx, `SELECT destination, COUNT(*) FILTER (WHERE expires_at > ?), MAX(expires_at), SUM((SELECT COUNT(*) FROM commands WHERE serial = revoked.serial))
		FROM revoked WHERE seq = ? GROUP BY destination ORDER BY destination`, []any{micros(now), seq}, func(rows row) error {
		var r ca.Reach
		err := rows.Scan(&r.Destination, &r.Certificates, instant{&r.LastExpiry}, &r.Commands)
		reach = append(reach, r)
		return err
	})
	return reach, err
}

func (t *tx) IsRevoked(ctx context.Context, serial string) (revoked bool, err error) {
	err = t.one(ctx, "SELECT TRUE FROM revoked WHERE serial = ?", []any{serial}, &revoked)
	return revoked, err
}

// Revoked implements [ca.Store].
func (s *Store) Revoked(ctx context.Context, of ca.Target) ([]string, error) {
	return s.texts(ctx, "SELECT serial FROM revoked WHERE "+scopeColumns[of.By]+" = ? ORDER BY serial", of.Name)
}

// Revision implements [ca.Store].
func (s *Store) Revision(ctx context.Context, destination string) (seq int64, err error) {
	err = s.one(ctx, "SELECT COALESCE(MAX(seq), 0) FROM revoked WHERE destination = ?", []any{destination}, &seq)
	return seq, err
}
