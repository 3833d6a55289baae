package ca

import (
	"context"
	"crypto/rand"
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

// standing returns nil if the session, which may be nil, can act at now.
func (s *Session) standing(now time.Time) error {
	switch {
	case s == nil:
		return Errorf(UnknownCaller, "the CA does not know this key").
			WithHint("enrol with `mayfly enroll`, or have the key from `mayfly keygen` added to the policy or to mayfly.yaml")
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
	token := Token{Address: c.address, Pins: caller.view.own().pins(), Secret: rand.Text()}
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

// Enroll spends a token and binds key, which the transport has proved, to its
// session. While the token lasts, a retry with the same key succeeds, since
// the first reply may have been lost.
func (c *CA) Enroll(ctx context.Context, key PublicKey, token Token) (*Session, error) {
	now, fingerprint := c.now(), key.Fingerprint()
	// A stranger's guess is turned away here, before it costs a commit.
	known, err := c.store.SessionByToken(ctx, token.Hash())
	if err != nil {
		return nil, storeError(err)
	}
	if known == nil {
		return nil, Errorf(TokenInvalid, "the CA does not know this token").WithHint(newSessionHint)
	}
	if !now.Before(known.TokenExpiresAt) {
		return nil, Errorf(TokenExpired, "the token expired at %s", known.TokenExpiresAt.Format(time.RFC3339)).WithHint(newSessionHint)
	}

	var s *Session
	r := Record{Event: "session.enroll", Outcome: Changed, Caller: string(RoleAgent) + "/" + known.Agent, Agent: known.Agent, Session: known.ID, Key: fingerprint}
	err = c.commit(ctx, func(t *tx) (err error) {
		if s, err = t.Session(t.ctx, known.ID); err != nil {
			return err
		}
		if err := s.standing(now); err != nil {
			return t.refuse(r, err)
		}
		if s.Key == fingerprint {
			return nil
		}
		if s.Key != "" {
			return t.refuse(r, Errorf(TokenUsed, "another key has spent this token").
				WithHint("if that was not you, the token leaked: end session %s and start another", s.ID))
		}
		taken, err := c.hasRole(t, fingerprint)
		if err != nil {
			return err
		}
		if taken {
			return t.refuse(r, Errorf(KeyInUse, "this key already has a role or a session").WithHint("enrol with a new key, in a home of its own"))
		}
		s.Key = fingerprint
		t.record(r)
		return t.PutSession(t.ctx, s)
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// hasRole reports whether a key is, or ever was, anyone's.
func (c *CA) hasRole(t *tx, key string) (bool, error) {
	// The policy may have changed in this very commit.
	v := c.view.Load()
	v, err := c.load(t.ctx, t, v, Versions{Policy: t.head.Policy, Roots: v.Roots})
	if err != nil {
		return false, err
	}
	s, err := t.SessionByKey(t.ctx, key)
	return s != nil || c.operators[key] != "" || v.policy.ControlPlanes[key] != nil, err
}

// EndSession ends a session. Once it returns, the session gets nothing more.
func (c *CA) EndSession(ctx context.Context, caller *Caller, id string) (*Session, error) {
	var s *Session
	err := c.commitAs(ctx, caller, func(t *tx) (err error) {
		if s, err = t.Session(t.ctx, id); err != nil {
			return err
		}
		if s == nil || !caller.manages(s.Agent) {
			return Errorf(NotFound, "there is no session %.63q", id).WithHint("`mayfly session list --all` shows their ids")
		}
		if !s.EndedAt.IsZero() {
			return nil
		}
		r := caller.record("session.end", Changed)
		r.Agent, r.Session = s.Agent, s.ID
		t.record(r)
		s.EndedAt = t.head.Time
		t.head.Standing++
		return t.PutSession(t.ctx, s)
	})
	if err != nil {
		return nil, err
	}
	return s, nil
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
