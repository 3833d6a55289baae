package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

const sessionColumns = "seq, id, agent, anchors, started_by, starter, started_at, expires_at, ended_at, " +
	"token_hash, token_expires_at, token_spent, caller_key, environment, platform_session"

func (q queries) Session(ctx context.Context, id string) (*engine.Session, error) {
	return first(q.sessions(ctx, " WHERE id = $1", id))
}

func (q queries) SessionByKey(ctx context.Context, fingerprint string) (*engine.Session, error) {
	return first(q.sessions(ctx, " WHERE caller_key = $1", fingerprint))
}

func (q queries) SessionByToken(ctx context.Context, hash string) (*engine.Session, error) {
	return first(q.sessions(ctx, " WHERE token_hash = $1", hash))
}

// Sessions implements [engine.Store].
func (s *Store) Sessions(ctx context.Context, f engine.SessionFilter) ([]*engine.Session, error) {
	var where conditions
	if f.Agents != nil {
		where.add("agent IN (" + s.jsonElements(where.bind(asJSON(f.Agents))) + ")")
	}
	if f.Environment != "" {
		where.add("environment = " + where.bind(f.Environment))
	}
	if !f.LiveAt.IsZero() {
		// A session that started more than the longest lifetime ago cannot be live.
		oldest, err := s.FirstFrom(ctx, f.LiveAt.Add(-protocol.MaxSessionTTL))
		if err != nil {
			return nil, err
		}
		now := where.bind(micros(f.LiveAt))
		where.add("seq >= " + where.bind(oldest))
		where.add("ended_at = 0 AND expires_at > " + now)
		where.add("(caller_key IS NOT NULL OR token_expires_at > " + now + ")")
	}
	clause := where.page(newestFirst, f.Before, f.Limit)
	return s.sessions(ctx, clause, where.args...)
}

func (q queries) sessions(ctx context.Context, clause string, args ...any) (list []*engine.Session, err error) {
	err = q.each(ctx, "SELECT "+sessionColumns+" FROM sessions"+clause, args, func(rows row) error {
		var (
			s                engine.Session
			anchors, starter []byte
			key              sql.NullString
		)
		err := rows.Scan(&s.Seq, &s.ID, &s.Agent, &anchors, &s.StartedBy, &starter,
			timeColumn{&s.StartedAt}, timeColumn{&s.ExpiresAt}, timeColumn{&s.EndedAt},
			&s.TokenHash, timeColumn{&s.TokenExpiresAt}, &s.TokenUsed, &key, &s.Environment, &s.PlatformSession)
		if err != nil {
			return err
		}
		s.Key = key.String
		list = append(list, &s)
		if err := json.Unmarshal(anchors, &s.Anchors); err != nil {
			return err
		}
		return json.Unmarshal(starter, &s.StarterIDs)
	})
	return list, err
}

func (t *tx) PutSession(ctx context.Context, s *engine.Session) error {
	const upsert = "INSERT INTO sessions (" + sessionColumns + `)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)
		ON CONFLICT (seq) DO UPDATE SET ended_at = excluded.ended_at, caller_key = excluded.caller_key,
			token_hash = excluded.token_hash, token_expires_at = excluded.token_expires_at,
			token_spent = excluded.token_spent`
	return t.write(ctx, upsert, s.Seq, s.ID, s.Agent, asJSON(s.Anchors), s.StartedBy, asJSON(s.StarterIDs),
		micros(s.StartedAt), micros(s.ExpiresAt), micros(s.EndedAt),
		s.TokenHash, micros(s.TokenExpiresAt), s.TokenUsed, orNull(s.Key), s.Environment, s.PlatformSession)
}

func (t *tx) EndSessions(ctx context.Context, agent string, now, settled time.Time) (int64, error) {
	const end = "UPDATE sessions SET ended_at = $1 WHERE $2 IN (agent, '') AND ended_at = 0 AND expires_at > $3"
	return t.count(ctx, end, micros(now), agent, micros(settled))
}

func (q queries) RevokedSessions(ctx context.Context, after int64) ([]string, error) {
	return q.texts(ctx, "SELECT id FROM sessions WHERE revision > $1", after)
}

func (q queries) AgentsWithSessions(ctx context.Context) ([]string, error) {
	return q.texts(ctx, "SELECT DISTINCT agent FROM sessions WHERE ended_at = 0")
}

func (t *tx) Origin(ctx context.Context, origin string) (session string, known bool, err error) {
	err = t.one(ctx, "SELECT session, TRUE FROM origins WHERE origin = $1", []any{origin}, &session, &known)
	return session, known, err
}

func (t *tx) PutOrigin(ctx context.Context, origin, session string, until time.Time) error {
	const insert = "INSERT INTO origins (origin, session, keep_until) VALUES ($1, $2, $3)"
	return t.write(ctx, insert, origin, session, micros(until))
}
