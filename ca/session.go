package ca

import (
	"context"
	"time"
	"unicode/utf8"
)

// The bounds on a session.
const (
	DefaultSessionTTL = 8 * time.Hour
	MaxSessionTTL     = 7 * 24 * time.Hour

	tokenTTL       = 10 * time.Minute
	maxAnchors     = 32
	maxAnchorValue = 1024
)

// A Session is one run of an agent.
type Session struct {
	ID        string
	Seq       int64 // of the record of its start, which orders sessions
	Agent     string
	Anchors   map[string]string
	StartedBy string
	StartedAt time.Time
	ExpiresAt time.Time
	EndedAt   time.Time

	TokenHash      string
	TokenExpiresAt time.Time
	Key            string // its fingerprint; empty until the token is spent
}

// A SessionFilter selects sessions. A zero field selects all.
type SessionFilter struct {
	Agents []string
	LiveAt time.Time // only those neither ended nor expired then
	Before int64     // only those with a lower Seq
	Limit  int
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

const newSessionHint = "ask the control plane or an operator for a new session, and enrol with its token"

// standing returns nil if the session can act at now.
func (s *Session) standing(now time.Time) error {
	switch {
	case !s.EndedAt.IsZero():
		return Errorf(SessionEnded, "session %s was ended", s.ID).WithHint(newSessionHint)
	case !now.Before(s.ExpiresAt):
		return s.expired()
	default:
		return nil
	}
}

func (s *Session) expired() error {
	return Errorf(SessionExpired, "session %s expired at %s", s.ID, s.ExpiresAt.Format(time.RFC3339)).WithHint(newSessionHint)
}

// manages reports whether the caller may start, see and end an agent's sessions.
func (c *Caller) manages(agent string) bool {
	return c.Role == RoleOperator || c.Role == RoleControlPlane && c.plane.Agents[agent]
}

// StartSession starts a session of agent that lasts ttl, or the default if that
// is zero, and returns the only copy of its token.
func (c *CA) StartSession(ctx context.Context, caller *Caller, agent string, anchors map[string]string, ttl time.Duration) (*Session, Token, error) {
	r := caller.record("session.start", Changed)
	if ValidName(agent) {
		r.Agent = agent
	}
	if !caller.manages(agent) {
		return nil, Token{}, c.refuse(ctx, caller, r, Errorf(Forbidden, "%s may not start sessions of %.63q", caller, agent).
			WithHint("list the agent under this control plane's `agents` in the policy"))
	}
	if !caller.view.policy.Agents[agent] {
		return nil, Token{}, caller.view.notInPolicy("agent", agent, caller.view.policy.Agents.Sorted())
	}
	if err := blocked(caller.view.blocks, agent, ""); err != nil {
		return nil, Token{}, c.refuse(ctx, caller, r, err)
	}
	if ttl == 0 {
		ttl = DefaultSessionTTL
	}
	if ttl < time.Second || ttl > MaxSessionTTL {
		return nil, Token{}, Errorf(BadRequest, "a session cannot last %s", ttl).WithHint("ask for 1 second to 7 days")
	}
	if err := checkAnchors(anchors); err != nil {
		return nil, Token{}, err
	}

	now := caller.now.UTC().Truncate(time.Microsecond)
	token := c.newToken()
	s := &Session{
		ID: newID(), Agent: agent, Anchors: anchors, StartedBy: caller.String(), StartedAt: now, ExpiresAt: now.Add(ttl),
		TokenHash: token.Hash(), TokenExpiresAt: now.Add(min(tokenTTL, ttl)),
	}
	r.Session, r.ExpiresAt, r.Details = s.ID, s.ExpiresAt, map[string]string{}
	for name, value := range anchors {
		r.Details["anchor."+name] = value
	}
	err := c.commitAs(ctx, caller, func(t *tx) error {
		t.record(r)
		s.Seq = t.head.Seq
		return t.PutSession(t.ctx, s)
	})
	if err != nil {
		return nil, Token{}, err
	}
	return s, token, nil
}

func checkAnchors(anchors map[string]string) error {
	if len(anchors) > maxAnchors {
		return Errorf(BadRequest, "the session has %d anchors", len(anchors)).WithHint("give at most %d", maxAnchors)
	}
	for name, value := range anchors {
		if !madeOf(name, lower+upper+digits+"_-") {
			return Errorf(BadRequest, "%.80q cannot name an anchor", name).WithHint("use 1 to 63 letters, digits, _ and -")
		}
		if len(value) > maxAnchorValue || !utf8.ValidString(value) {
			return Errorf(BadRequest, "the anchor %s is too long or is not text", name).WithHint("give at most %d bytes of UTF-8", maxAnchorValue)
		}
	}
	return nil
}

// EndSession ends a session. Once it returns, the session gets nothing more,
// and guards are told to refuse what it has.
func (c *CA) EndSession(ctx context.Context, caller *Caller, id string) (*Session, error) {
	var s *Session
	err := c.commitAs(ctx, caller, func(t *tx) (err error) {
		if s, err = t.Session(t.ctx, id); err != nil {
			return err
		}
		if s == nil || !caller.manages(s.Agent) {
			return noSession(id)
		}
		if !s.EndedAt.IsZero() {
			return nil
		}
		r := caller.record("session.end", Changed)
		r.Agent, r.Session = s.Agent, s.ID
		t.record(r)
		s.EndedAt = t.head.Time
		if err := t.endSession(id); err != nil {
			return err
		}
		_, err = t.revokeCertificates(Target{BySession, id})
		return err
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (t *tx) endSession(id string) error {
	s, err := t.Session(t.ctx, id)
	if s == nil || !s.EndedAt.IsZero() {
		return err
	}
	s.EndedAt = t.head.Time
	return t.PutSession(t.ctx, s)
}

func noSession(id string) error {
	return Errorf(NotFound, "there is no session %.63q", id).WithHint("`mayfly session list --all` shows their ids")
}

// Sessions lists the sessions that match and that the caller manages, newest first.
func (c *CA) Sessions(ctx context.Context, caller *Caller, f SessionFilter) ([]*Session, error) {
	if f.Agents == nil && caller.Role != RoleOperator {
		if caller.plane == nil || len(caller.plane.Agents) == 0 {
			return nil, nil
		}
		f.Agents = caller.plane.Agents.Sorted()
	}
	for _, agent := range f.Agents {
		if !caller.manages(agent) {
			return nil, nil
		}
	}
	sessions, err := c.store.Sessions(ctx, f)
	return sessions, storeError(err)
}
