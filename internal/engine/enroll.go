package engine

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// tokenTTL is how long an enrolment token can be used.
const tokenTTL = 10 * time.Minute

func (c *CA) newToken() ca.Token {
	return ca.Token{Address: c.address, Pins: c.serverCert.Load().pins, Secret: rand.Text()}
}

// Enroll uses up a token, and binds the proved key to the session or the guard that the token is for.
// Until the token expires, a retry with the same key succeeds, since the first reply may have been lost.
func (c *CA) Enroll(ctx context.Context, proof Proof, token ca.Token) (*Session, *Guard, error) {
	now := c.now()
	// A stranger's guess is refused here, before it costs a commit.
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
	if err := c.useNonce(ctx, proof); err != nil {
		return nil, nil, err
	}
	e, err := commitValue(ctx, c, nil, func(t *txn) (*enrollee, error) {
		e, err := findEnrollee(t.ctx, t, token, now)
		if err != nil {
			return nil, err
		}
		return e, c.bindKey(t, e, proof.Key)
	})
	if err != nil {
		return nil, nil, err
	}
	return e.session, e.guard, nil
}

func (c *CA) bindKey(t *txn, e *enrollee, key string) error {
	r := e.record
	r.Key = key
	switch {
	case e.inactive != nil:
		return t.refuse(r, e.inactive)
	case e.tokenUsed && e.key == key:
		return nil
	case e.tokenUsed:
		return t.refuse(r, ca.Errorf(ca.TokenUsed, "another key has used this token").
			WithHint("if that was not you, the token leaked: %s", e.ifLeaked))
	case e.key != key:
		if err := c.checkKeyUnused(t, r, key); err != nil {
			return err
		}
		r.AddDetails("replaces", e.key)
	}
	t.record(r)
	if e.guard != nil {
		e.guard.Key = key
		e.guard.Report.At = t.now
		return t.write().PutGuard(t.ctx, e.guard)
	}
	e.session.Key = key
	e.session.TokenUsed = true
	if err := t.write().PutSession(t.ctx, e.session); err != nil {
		return err
	}
	if e.key == "" || e.key == key {
		return nil
	}
	// The sandbox was rebuilt, so the credentials that the old sandbox held are revoked with its key.
	_, err := t.revokeCertificates(Target{BySession, e.session.ID})
	return err
}

// An enrollee is the session or the guard that a token is for.
type enrollee struct {
	session *Session
	guard   *Guard

	key            string // that it has now, if any
	tokenUsed      bool
	tokenExpiresAt time.Time
	inactive       error         // why it cannot act, if it cannot
	record         ledger.Record // of its enrolment
	ifLeaked       string        // what to do if its token has leaked
}

func findEnrollee(ctx context.Context, from Reader, token ca.Token, now time.Time) (*enrollee, error) {
	const remedy = "ask the control plane or an operator for a new one"
	s, err := from.SessionByToken(ctx, token.Hash())
	if err != nil {
		return nil, err
	}
	var e *enrollee
	if s != nil {
		e = s.asEnrollee(now)
	} else {
		g, err := from.GuardByToken(ctx, token.Hash())
		if err != nil {
			return nil, err
		}
		if g == nil {
			return nil, ca.Errorf(ca.TokenInvalid, "the CA does not know this token").WithHint(remedy)
		}
		e = g.asEnrollee()
	}
	if !now.Before(e.tokenExpiresAt) {
		return nil, ca.Errorf(ca.TokenExpired, "the token expired at %s", e.tokenExpiresAt.Format(time.RFC3339)).
			WithHint(remedy)
	}
	return e, nil
}

func (s *Session) asEnrollee(now time.Time) *enrollee {
	return &enrollee{
		session: s, key: s.Key, tokenUsed: s.TokenUsed, tokenExpiresAt: s.TokenExpiresAt, inactive: s.checkActive(now),
		record: ledger.Record{
			Event: ledger.EventSessionEnroll, Outcome: ledger.Changed,
			Caller: string(policy.RoleAgent) + "/" + s.Agent, Agent: s.Agent, Session: s.ID,
		},
		ifLeaked: "end session " + s.ID + " and start another",
	}
}

func (g *Guard) asEnrollee() *enrollee {
	return &enrollee{
		guard: g, key: g.Key, tokenUsed: g.Key != "", tokenExpiresAt: g.TokenExpiresAt, inactive: g.checkActive(),
		record:   g.newRecord(ledger.EventGuardEnroll, ledger.Changed, string(policy.RoleGuard)+"/"+g.Name()),
		ifLeaked: "remove guard " + g.Name() + " and add it again",
	}
}

// checkKeyUnused refuses r if the key already has a role, or belongs to a session or a guard.
func (c *CA) checkKeyUnused(t *txn, r ledger.Record, key string) error {
	// The policy may have changed in this very commit, so load the policy, and only that, as of the transaction.
	snap := c.snapshot.Load()
	head := t.head
	head.Versions = snap.Versions
	head.PolicyVersion = t.head.PolicyVersion
	snap, err := c.loadSnapshot(t.ctx, t, snap, &head)
	if err != nil {
		return err
	}
	e, err := findEnrolled(t.ctx, t, key)
	if err != nil {
		return err
	}
	if key == "" || e != nil || c.principal(snap, key) != nil {
		return t.refuse(r, ca.Errorf(ca.KeyInUse, "this key already has a role or a session").
			WithHint("enrol with a new key, in a home of its own"))
	}
	return nil
}

// enrolled is the session or the guard that a key belongs to.
type enrolled struct {
	session      *Session
	guard        *Guard
	serialBlocks sessionBlocks
}

func findEnrolled(ctx context.Context, from Reader, key string) (*enrolled, error) {
	s, err := from.SessionByKey(ctx, key)
	if err != nil {
		return nil, err
	}
	if s != nil {
		return &enrolled{session: s}, nil
	}
	g, err := from.GuardByKey(ctx, key)
	if g == nil {
		return nil, err
	}
	return &enrolled{guard: g}, err
}

// checkActive returns nil if e, which may be nil, can act at now.
func (e *enrolled) checkActive(now time.Time) error {
	switch {
	case e == nil:
		return ca.Errorf(ca.UnknownCaller, "the CA does not know this key").
			WithHint("a key from `mayfly keygen` must be in a policy that was applied, or in mayfly.yaml; " +
				"an agent gets its key from `mayfly enroll`, and loses it to a later enrolment of its session")
	case e.guard != nil:
		return e.guard.checkActive()
	default:
		return e.session.checkActive(now)
	}
}
