package engine

import (
	"cmp"
	"context"
	"maps"
	"time"
	"unicode/utf8"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

// An origin is a platform's session or a workload's run. It gets one session, and originMemory is how long
// the CA remembers that after the session has expired.
const originMemory = 365 * 24 * time.Hour

// A SessionRequest describes a session to start.
type SessionRequest struct {
	Agent   string // may be left out where the platform is asked
	Anchors map[string]string
	TTL     time.Duration // 0 for the default

	Environment, PlatformSession string // both or neither
}

// StartSession starts a session and returns the only copy of its token. If the platform's session
// already has a session, it returns that session with a new token.
func (c *CA) StartSession(ctx context.Context, caller *Caller, req SessionRequest) (*Session, ca.Token, error) {
	if err := c.requireRole(ctx, caller, "StartSession", policy.RoleOperator, policy.RoleControlPlane); err != nil {
		return nil, ca.Token{}, err
	}
	if req.TTL != 0 && (req.TTL < time.Second || req.TTL > protocol.MaxSessionTTL) {
		return nil, ca.Token{}, ca.Errorf(ca.BadRequest, "a session cannot last %s", req.TTL).
			WithHint("ask for 1 second to 7 days")
	}
	if err := checkAnchors(req.Anchors); err != nil {
		return nil, ca.Token{}, err
	}
	r := caller.newRecord(ledger.EventSessionStart, ledger.Changed)
	if protocol.ValidName(req.Environment) && protocol.ValidPlatformID(req.PlatformSession) {
		r.AddDetails("environment", req.Environment, "platform_session", req.PlatformSession)
	}
	agent, err := c.agentOf(ctx, caller, req)
	if name := cmp.Or(agent, req.Agent); protocol.ValidName(name) {
		r.Agent = name
	}
	if err == nil {
		err = caller.mayStart(agent)
	}
	if ca.ReasonOf(err).Refusal() {
		return nil, ca.Token{}, c.refuse(ctx, caller, r, err)
	} else if err != nil {
		return nil, ca.Token{}, err
	}

	token := c.newToken()
	s := newSession(caller, agent, req.Anchors, req.TTL)
	s.Environment = req.Environment
	s.PlatformSession = req.PlatformSession
	s.setToken(token, s.StartedAt)
	started, err := commitValue(ctx, c, caller, func(t *txn) (*Session, error) {
		if req.PlatformSession != "" {
			return t.startPlatformSession(s, r, token)
		}
		id, repeated, err := earlierResult[string](t.ctx, t, caller.attempt)
		if err != nil {
			return nil, err
		}
		if repeated {
			return t.replaceLostToken(id, r, token)
		}
		if err := t.startSession(s, r, ""); err != nil {
			return nil, err
		}
		return s, t.saveResult(caller.attempt, s.ID)
	})
	if err != nil {
		return nil, ca.Token{}, err
	}
	return started, token, nil
}

// startPlatformSession starts s, unless its platform's session has had a session. That session then gets the token.
func (t *txn) startPlatformSession(s *Session, r ledger.Record, token ca.Token) (*Session, error) {
	origin := platformOrigin(s.Environment, s.PlatformSession)
	known, earlier, err := t.sessionOfOrigin(origin)
	switch {
	case err != nil:
		return nil, err
	case !known:
		return s, t.startSession(s, r, origin)
	case earlier == nil:
		return nil, t.refuse(r, errPlatformEnded(s.PlatformSession))
	}
	r.Event = ledger.EventSessionToken
	r.Session = earlier.ID
	if err := earlier.resumableAs(s); err != nil {
		return nil, t.refuse(r, err)
	}
	earlier.setToken(token, s.StartedAt)
	t.record(r)
	return earlier, t.write().PutSession(t.ctx, earlier)
}

// replaceLostToken answers a repeated start with the same session. The CA has no copy of its first token.
func (t *txn) replaceLostToken(id string, r ledger.Record, token ca.Token) (*Session, error) {
	s, err := t.Session(t.ctx, id)
	if err != nil {
		return nil, err
	}
	if s == nil || s.TokenUsed || s.checkActive(t.now) != nil {
		return nil, ca.Errorf(ca.BadRequest, "this attempt has started session %s, which is past enrolling", id).
			WithHint("give each new session an attempt of its own")
	}
	r.Event = ledger.EventSessionToken
	r.Session = s.ID
	s.setToken(token, t.now)
	t.record(r)
	return s, t.write().PutSession(t.ctx, s)
}

func (c *Caller) mayStart(agent string) error {
	switch snap := c.snapshot; {
	case !c.manages(agent):
		return ca.Errorf(ca.Forbidden, "%s may not start sessions of %.63q", c, agent).
			WithHint("list the agent under this control plane's `agents` in the policy")
	case !snap.policy.Agents[agent]:
		return snap.errNoAgent(agent)
	default:
		return snap.blocks.check(agent, "")
	}
}

func newSession(by *Caller, agent string, anchors map[string]string, ttl time.Duration) *Session {
	now := by.now.UTC().Truncate(time.Microsecond)
	return &Session{
		ID: newID(), Agent: agent, Anchors: anchors, StartedBy: by.String(), StarterIDs: by.personIDs(),
		StartedAt: now, ExpiresAt: now.Add(cmp.Or(ttl, policy.DefaultSessionTTL)),
	}
}

// setToken gives the session a new enrolment token. The session's current key, if any, works until the token is used.
func (s *Session) setToken(token ca.Token, now time.Time) {
	s.TokenHash = token.Hash()
	s.TokenExpiresAt = earlier(now.Add(tokenTTL), s.ExpiresAt)
	s.TokenUsed = false
}

// resumableAs fails unless s can be returned for a second start.
// The session keeps its anchors and its expiry, so a rebuilt sandbox gains nothing.
func (s *Session) resumableAs(again *Session) error {
	switch inactive := s.checkActive(again.StartedAt); {
	case inactive != nil:
		const problem = "the platform's session %s has had its session, which is %s"
		return ca.Errorf(ca.ReasonOf(inactive), problem, s.PlatformSession, s.State(again.StartedAt)).
			WithHint("start a new session on the platform")
	case s.Agent != again.Agent:
		return ca.Errorf(ca.Forbidden, "the platform's session %s was started for another agent", s.PlatformSession).
			WithHint("start a new session on the platform")
	case len(again.Anchors) > 0 && !maps.Equal(s.Anchors, again.Anchors):
		const problem = "the platform's session %s was started with other anchors, which never change"
		return ca.Errorf(ca.Forbidden, problem, s.PlatformSession).
			WithHint("give the same anchors, or none")
	default:
		return nil
	}
}

// startSession stores s with the record r. If origin is not "", that origin gets no other session.
func (t *txn) startSession(s *Session, r ledger.Record, origin string) error {
	r.Session = s.ID
	r.ExpiresAt = s.ExpiresAt
	for name, value := range s.Anchors {
		r.AddDetails("anchor."+name, value)
	}
	t.record(r)
	s.Seq = t.head.Seq
	if err := t.write().PutSession(t.ctx, s); err != nil {
		return err
	}
	if origin == "" {
		return nil
	}
	return t.write().PutOrigin(t.ctx, origin, s.ID, s.ExpiresAt.Add(originMemory))
}

// sessionOfOrigin reports whether an origin has had a session, and returns the session if it is still stored.
func (t *txn) sessionOfOrigin(origin string) (known bool, s *Session, err error) {
	id, known, err := t.Origin(t.ctx, origin)
	if id != "" {
		s, err = t.Session(t.ctx, id)
	}
	return known, s, err
}

func checkAnchors(anchors map[string]string) error {
	if len(anchors) > policy.MaxAnchors {
		return ca.Errorf(ca.BadRequest, "the session has %d anchors", len(anchors)).
			WithHint("give at most %d", policy.MaxAnchors)
	}
	for name, value := range anchors {
		if !protocol.ValidAnchorName(name) {
			return ca.Errorf(ca.BadRequest, "%.80q cannot name an anchor", name).
				WithHint("use 1 to 63 letters, digits, _ and -")
		}
		if len(value) > policy.MaxAnchorValue || !utf8.ValidString(value) {
			return ca.Errorf(ca.BadRequest, "the anchor %s is too long or is not text", name).
				WithHint("give at most %d bytes of UTF-8", policy.MaxAnchorValue)
		}
	}
	return nil
}
