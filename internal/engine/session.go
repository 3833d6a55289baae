package engine

import (
	"context"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

type sessionReader interface {
	Session(ctx context.Context, id string) (*Session, error)
	SessionByKey(ctx context.Context, fingerprint string) (*Session, error)
	SessionByToken(ctx context.Context, hash string) (*Session, error)
}

type sessionSearcher interface {
	// Sessions returns the sessions that match, newest first.
	Sessions(ctx context.Context, f SessionFilter) ([]*Session, error)
}

type sessionWriter interface {
	PutSession(ctx context.Context, s *Session) error
	// EndSessions ends an agent's sessions, or for "" every session, unless they had expired at settled.
	// It returns how many it ended.
	EndSessions(ctx context.Context, agent string, now, settled time.Time) (int64, error)
	// PutOrigin stores, until a time, which session a platform's session or a workload's run has had.
	PutOrigin(ctx context.Context, origin, session string, until time.Time) error
}

// A Session is one run of an agent.
type Session struct {
	ID         string
	Seq        int64 // of the record of its start, which orders sessions
	Agent      string
	Anchors    map[string]string
	StartedBy  string
	StarterIDs []string // identifiers of whoever started the session, used to stop self-approval
	StartedAt  time.Time
	ExpiresAt  time.Time
	EndedAt    time.Time

	// Environment and PlatformSession name the agent platform's session that it is tied to, if any.
	Environment, PlatformSession string

	TokenHash      string
	TokenExpiresAt time.Time
	TokenUsed      bool
	Key            string // its fingerprint; empty until the session has enrolled
}

// A SessionFilter selects sessions. A zero field selects all.
type SessionFilter struct {
	Agents      []string
	Environment string
	LiveAt      time.Time // only those neither ended nor expired then
	Before      int64     // only those with a lower Seq
	Limit       int
}

// State returns "pending", "active", "ended" or "expired".
func (s *Session) State(now time.Time) string {
	switch {
	case !s.EndedAt.IsZero():
		return "ended"
	case !now.Before(s.ExpiresAt), s.Key == "" && !now.Before(s.TokenExpiresAt):
		return "expired"
	case s.Key == "":
		return "pending"
	default:
		return "active"
	}
}

func (s *Session) forPolicy() *policy.Session {
	return &policy.Session{ID: s.ID, Agent: s.Agent, Anchors: s.Anchors}
}

const newSessionHint = "ask the control plane or an operator for a new session, and enrol with its token"

// checkActive returns nil if the session can act at now.
func (s *Session) checkActive(now time.Time) error {
	switch {
	case !s.EndedAt.IsZero():
		return ca.Errorf(ca.SessionEnded, "session %s was ended", s.ID).WithHint(newSessionHint)
	case !now.Before(s.ExpiresAt):
		return s.errExpired()
	default:
		return nil
	}
}

func (s *Session) errExpired() error {
	return ca.Errorf(ca.SessionExpired, "session %s expired at %s", s.ID, s.ExpiresAt.Format(time.RFC3339)).
		WithHint(newSessionHint)
}

// manages reports whether the caller may start, see and end an agent's sessions.
func (c *Caller) manages(agent string) bool {
	return c.Role == policy.RoleOperator || c.Role == policy.RoleControlPlane && c.principal.Agents[agent]
}

// EndSession ends a session. Once it returns, the session gets nothing more,
// and guards are told to refuse its certificates.
func (c *CA) EndSession(ctx context.Context, caller *Caller, id string) (*Session, error) {
	if err := c.requireRole(ctx, caller, "EndSession", policy.RoleOperator, policy.RoleControlPlane); err != nil {
		return nil, err
	}
	return commitValue(ctx, c, caller.withReserve(), func(t *txn) (*Session, error) {
		s, err := t.Session(t.ctx, id)
		if err != nil {
			return nil, err
		}
		if s == nil || !caller.manages(s.Agent) {
			return nil, errNoSession(id)
		}
		if !s.EndedAt.IsZero() {
			return s, nil
		}
		return s, t.endAndRevoke(s, ledger.Record{Caller: caller.String()})
	})
}

// endAndRevoke ends a live session. The record r says who ended it, and why.
func (t *txn) endAndRevoke(s *Session, r ledger.Record) error {
	r.Event = ledger.EventSessionEnd
	r.Outcome = ledger.Changed
	r.Agent = s.Agent
	r.Session = s.ID
	t.record(r)
	s.EndedAt = t.now
	if err := t.write().PutSession(t.ctx, s); err != nil {
		return err
	}
	_, err := t.revokeCertificates(Target{BySession, s.ID})
	return err
}

func (t *txn) endSession(id string) error {
	s, err := t.Session(t.ctx, id)
	if err != nil {
		return err
	}
	if s == nil || !s.EndedAt.IsZero() {
		return nil
	}
	s.EndedAt = t.now
	return t.write().PutSession(t.ctx, s)
}

func errNoSession(id string) error {
	return ca.Errorf(ca.NotFound, "there is no session %.63q", id).
		WithHint("`mayfly session list --all` shows their ids")
}

// Session returns a session that the caller manages, with its trail.
func (c *CA) Session(ctx context.Context, caller *Caller, id string) (*Session, *policy.Trail, error) {
	if err := c.requireRole(ctx, caller, "Session", policy.RoleOperator); err != nil {
		return nil, nil, err
	}
	s, err := c.store.Session(ctx, id)
	if err != nil {
		return nil, nil, storeError(err)
	} else if s == nil || !caller.manages(s.Agent) {
		return nil, nil, errNoSession(id)
	}
	trail, err := c.store.Trail(ctx, s.Seq)
	return s, trail, storeError(err)
}

// Sessions lists the sessions that match and that the caller manages, newest first.
func (c *CA) Sessions(ctx context.Context, caller *Caller, f SessionFilter) ([]*Session, error) {
	if err := c.requireRole(ctx, caller, "Sessions", policy.RoleOperator, policy.RoleControlPlane); err != nil {
		return nil, err
	}
	if f.Agents == nil && caller.Role != policy.RoleOperator {
		if caller.principal == nil || len(caller.principal.Agents) == 0 {
			return nil, nil
		}
		f.Agents = caller.principal.Agents.Sorted()
	}
	for _, agent := range f.Agents {
		if !caller.manages(agent) {
			return nil, nil
		}
	}
	sessions, err := c.store.Sessions(ctx, f)
	return sessions, storeError(err)
}
