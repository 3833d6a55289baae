package engine

import (
	"context"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// EnrollWorkload starts the session of the run that token is from, and binds the
// proved key to it. A run gets one session: an agent that could have
// another would shed its limits. A retry with the same key succeeds.
func (c *CA) EnrollWorkload(ctx context.Context, proof Proof, token *policy.IdentityToken) (s *Session, err error) {
	err = retry(func() error {
		v, err := c.catchUp(ctx)
		if err != nil {
			return err
		}
		if err := v.checkServing(roleWorkload); err != nil {
			return err
		}
		_, w, err := c.identify(v.policy, token)
		if err != nil {
			return err
		} else if w == nil {
			return ca.Errorf(ca.UnknownCaller, "the token is not a workload's, and cannot enrol").WithHint("send it as the bearer token of each call instead")
		}
		s, err = c.enrollWorkload(ctx, &Caller{Role: roleWorkload, Name: token.Issuer, Key: proof.Key, snapshot: v, now: c.now()}, proof, w, token)
		return err
	})
	return s, err
}

func (c *CA) enrollWorkload(ctx context.Context, caller *Caller, proof Proof, w *policy.Workload, token *policy.IdentityToken) (*Session, error) {
	r := caller.record(ledger.EventSessionEnroll, ledger.Changed)
	r.Agent, r.Key = w.Agent, proof.Key
	instance, anchors, err := w.Read(token)
	if err != nil {
		return nil, c.refuse(ctx, caller, r, err)
	}
	r.Details = map[string]string{"instance": instance}
	origin := "workload/" + ca.Fingerprint([]byte(token.URL+" "+instance))

	s := newSession(caller, w.Agent, anchors, w.TTL)
	s.TokenHash, s.TokenUsed, s.Key = c.newToken().Hash(), true, proof.Key // A token that nobody gets.
	if err := c.chargeEnrolment(origin, caller.now); err != nil {
		return nil, err
	}
	return commitValue(ctx, c, caller, func(t *txn) (*Session, error) {
		if err := t.useNonce(proof); err != nil {
			return nil, err
		}
		known, earlier, err := t.sessionOfOrigin(origin)
		if err != nil {
			return nil, err
		}
		if earlier != nil {
			r.Session = earlier.ID
		}
		switch err := checkNotBlocked(caller.snapshot.blocks, w.Agent, ""); {
		case err != nil:
			return nil, t.refuse(r, err)
		case known && (earlier == nil || earlier.checkActive(caller.now) != nil):
			return nil, t.refuse(r, ca.Errorf(ca.SessionEnded, "this run has had its session").WithHint("a new pod or a new run gets a new one"))
		case known && earlier.Agent != w.Agent:
			return nil, t.refuse(r, ca.Errorf(ca.TokenUsed, "this run has enrolled as another agent").WithHint("have an operator add a claim to `instance` that tells its jobs apart"))
		case known && earlier.Key != proof.Key:
			return nil, t.refuse(r, ca.Errorf(ca.TokenUsed, "this run has enrolled with another key").WithHint("keep the home for as long as the run lasts; if that was not you, the token leaked"))
		case known:
			return earlier, nil
		}
		if err := c.checkKeyUnused(t, r, proof.Key); err != nil {
			return nil, err
		}
		return s, t.startSession(s, r, origin)
	})
}
