package engine

import (
	"context"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// Enroll spends a token and binds the proved key to the session or the guard
// that the token is for. It returns that one. While the token lasts, a retry
// with the same key succeeds, since the first reply may have been lost.
func (c *CA) Enroll(ctx context.Context, proof Proof, token ca.Token) (*Session, *Guard, error) {
	now := c.now()
	// A stranger's guess is turned away here, before it costs a commit.
	found, err := findEnrollee(ctx, c.store, token, now)
	if err != nil {
		return nil, nil, storeError(err)
	}
	if err := c.checkDiskSpace(); err != nil {
		return nil, nil, err
	}
	if err := c.chargeEnrolment(found.record.Caller+"/"+found.record.Session, now); err != nil {
		return nil, nil, err
	}
	s, err := commitValue(ctx, c, nil, func(t *txn) (*enrollee, error) {
		if err := t.useNonce(proof); err != nil {
			return nil, err
		}
		s, err := findEnrollee(t.ctx, t, token, now)
		if err != nil {
			return nil, err
		}
		return s, c.bindKey(t, s, proof.Key)
	})
	if err != nil {
		return nil, nil, err
	}
	return s.session, s.guard, nil
}

func (c *CA) bindKey(t *txn, s *enrollee, key string) error {
	r := s.record
	r.Key = key
	switch {
	case s.inactive != nil:
		return t.refuse(r, s.inactive)
	case s.used && s.key == key:
		return nil
	case s.used:
		return t.refuse(r, ca.Errorf(ca.TokenUsed, "another key has spent this token").WithHint("if that was not you, the token leaked: %s", s.remedy))
	case s.key != key:
		if err := c.checkKeyUnused(t, r, key); err != nil {
			return err
		}
		r.AddDetails("replaces", s.key)
	}
	t.record(r)
	if s.guard != nil {
		s.guard.Key, s.guard.Report.At = key, t.now
		return t.PutGuard(t.ctx, s.guard)
	}
	s.session.Key, s.session.TokenUsed = key, true
	if err := t.PutSession(t.ctx, s.session); err != nil || s.key == "" || s.key == key {
		return err
	}
	// The sandbox was rebuilt, and what the old one held goes with its key.
	_, err := t.revokeCertificates(Target{BySession, s.session.ID})
	return err
}

// A enrollee is what a token is for: a session or a guard.
type enrollee struct {
	session *Session
	guard   *Guard

	key      string // that it has now, if any
	used     bool
	inactive error
	record   ledger.Record
	remedy   string
}

func findEnrollee(ctx context.Context, from Reader, token ca.Token, now time.Time) (*enrollee, error) {
	const remedy = "ask the control plane or an operator for a new one"
	s, err := from.SessionByToken(ctx, token.Hash())
	var g *Guard
	if err == nil && s == nil {
		g, err = from.GuardByToken(ctx, token.Hash())
	}
	var (
		found   *enrollee
		expires time.Time
	)
	switch {
	case err != nil:
		return nil, err
	case s != nil:
		found, expires = &enrollee{
			session: s, key: s.Key, used: s.TokenUsed, inactive: s.checkActive(now), remedy: "end session " + s.ID + " and start another",
			record: ledger.Record{Event: ledger.EventSessionEnroll, Outcome: ledger.Changed, Caller: string(policy.RoleAgent) + "/" + s.Agent, Agent: s.Agent, Session: s.ID},
		}, s.TokenExpiresAt
	case g != nil:
		found, expires = &enrollee{
			guard: g, key: g.Key, used: g.Key != "", inactive: g.checkActive(), remedy: "remove guard " + g.Name() + " and add it again",
			record: g.record(ledger.EventGuardEnroll, ledger.Changed, string(policy.RoleGuard)+"/"+g.Name()),
		}, g.TokenExpiresAt
	default:
		return nil, ca.Errorf(ca.TokenInvalid, "the CA does not know this token").WithHint(remedy)
	}
	if !now.Before(expires) {
		return nil, ca.Errorf(ca.TokenExpired, "the token expired at %s", expires.Format(time.RFC3339)).WithHint(remedy)
	}
	return found, nil
}

// checkKeyUnused refuses r unless the key has no role, and is no session's or guard's.
func (c *CA) checkKeyUnused(t *txn, r ledger.Record, key string) error {
	// The policy may have changed in this very commit.
	v := c.snapshot.Load()
	head := t.head
	head.Versions = v.Versions
	head.PolicyVersion = t.head.PolicyVersion
	v, err := c.load(t.ctx, t, v, &head)
	if err != nil {
		return err
	}
	e, err := findEnrolled(t.ctx, t, key)
	if err == nil && (key == "" || e != nil || c.principal(v, key) != nil) {
		return t.refuse(r, ca.Errorf(ca.KeyInUse, "this key already has a role or a session").WithHint("enrol with a new key, in a home of its own"))
	}
	return err
}

// enrolled is whom a key was enrolled as: a session or a guard.
type enrolled struct {
	session *Session
	guard   *Guard
	blocks  sessionBlocks
}

func findEnrolled(ctx context.Context, from Reader, key string) (*enrolled, error) {
	if s, err := from.SessionByKey(ctx, key); err != nil || s != nil {
		return &enrolled{session: s}, err
	}
	if g, err := from.GuardByKey(ctx, key); err != nil || g != nil {
		return &enrolled{guard: g}, err
	}
	return nil, nil //nolint:nilnil // As in a Reader.
}

// checkActive returns nil if e, which may be nil, can act at now.
func (e *enrolled) checkActive(now time.Time) error {
	switch {
	case e == nil:
		return ca.Errorf(ca.UnknownCaller, "the CA does not know this key").
			WithHint("a key from `mayfly keygen` must be in a policy that was applied, or in mayfly.yaml; an agent gets its key from `mayfly enroll`, and loses it to a later enrolment of its session")
	case e.guard != nil:
		return e.guard.checkActive()
	default:
		return e.session.checkActive(now)
	}
}
