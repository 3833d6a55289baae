package engine

import (
	"context"
	"sync"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// EnrollWorkload starts the session of the pod or CI run that an OIDC token is from, and binds the proved key to it.
// A run gets one session, because a second would escape the first one's limits. A retry with the same key succeeds.
func (c *CA) EnrollWorkload(ctx context.Context, proof Proof, token *policy.IdentityToken) (s *Session, err error) {
	useNonce := sync.OnceValue(func() error { return c.useNonce(ctx, proof) })
	err = retryOnConflict(func() error {
		snap, err := c.catchUp(ctx)
		if err != nil {
			return err
		}
		if err := snap.checkServing(roleWorkload); err != nil {
			return err
		}
		_, w, err := c.matchToken(snap.policy, token)
		if err != nil {
			return err
		}
		if w == nil {
			return ca.Errorf(ca.UnknownCaller, "the token is not a workload's, and cannot enrol").
				WithHint("send it as the bearer token of each call instead")
		}
		caller := &Caller{Role: roleWorkload, Name: token.Issuer, Key: proof.Key, snapshot: snap, now: c.now()}
		s, err = c.enrollWorkload(ctx, caller, useNonce, w, token)
		return err
	})
	return s, err
}

func (c *CA) enrollWorkload(
	ctx context.Context, caller *Caller, useNonce func() error, w *policy.Workload, token *policy.IdentityToken,
) (*Session, error) {
	r := caller.newRecord(ledger.EventSessionEnroll, ledger.Changed)
	r.Agent = w.Agent
	r.Key = caller.Key
	instance, anchors, err := w.Read(token)
	if err != nil {
		return nil, c.refuse(ctx, caller, r, err)
	}
	r.Details = map[string]string{"instance": instance}
	origin := "workload/" + ca.Fingerprint([]byte(token.URL+" "+instance)) // This form is stored.

	s := newSession(caller, w.Agent, anchors, w.TTL)
	s.Key = caller.Key
	s.TokenHash = c.newToken().Hash() // Nobody gets this token.
	s.TokenUsed = true
	if err := c.chargeEnrolment(origin, caller.now); err != nil {
		return nil, err
	}
	if err := c.checkDiskSpace(); err != nil {
		return nil, err
	}
	if err := useNonce(); err != nil {
		return nil, err
	}
	return commitValue(ctx, c, caller, func(t *txn) (*Session, error) {
		known, first, err := t.sessionOfOrigin(origin)
		if err != nil {
			return nil, err
		}
		r := r
		if first != nil {
			r.Session = first.ID
		}
		if err := caller.snapshot.blocks.check(w.Agent, ""); err != nil {
			return nil, t.refuse(r, err)
		}
		if known {
			if err := checkSameRun(first, s, caller.now); err != nil {
				return nil, t.refuse(r, err)
			}
			return first, nil
		}
		if err := c.checkKeyUnused(t, r, caller.Key); err != nil {
			return nil, err
		}
		return s, t.startSession(s, r, origin)
	})
}

// checkSameRun fails unless a second enrolment is a retry of the run's first, which is nil if it has been deleted.
func checkSameRun(first, second *Session, now time.Time) error {
	switch {
	case first == nil || first.checkActive(now) != nil:
		return ca.Errorf(ca.SessionEnded, "this run has had its session").
			WithHint("a new pod or a new run gets a new one")
	case first.Agent != second.Agent:
		return ca.Errorf(ca.TokenUsed, "this run has enrolled as another agent").
			WithHint("have an operator add a claim to `instance` that tells its jobs apart")
	case first.Key != second.Key:
		return ca.Errorf(ca.TokenUsed, "this run has enrolled with another key").
			WithHint("keep the home for as long as the run lasts; if that was not you, the token leaked")
	default:
		return nil
	}
}
