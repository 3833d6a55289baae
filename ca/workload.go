package ca

import (
	"context"
	"fmt"
	"strings"
	"time"
)

// A Workload lets an agent enrol with the token of its pod or its CI run.
type Workload struct {
	Identity

	Agent    string
	Instance []string          // the claims that tell one run from another
	Anchors  map[string]string // anchor → claim
	TTL      time.Duration     // of its sessions
}

// EnrollWorkload starts the session of the run that token is from, and binds the
// proved key to it. A run gets one session: an agent that could have
// another would shed its limits. A retry with the same key succeeds.
func (c *CA) EnrollWorkload(ctx context.Context, proof Proof, token *IdentityToken) (s *Session, err error) {
	err = retry(func() error {
		v, err := c.catchUp(ctx)
		if err != nil {
			return err
		}
		if err := v.closed(roleWorkload); err != nil {
			return err
		}
		_, w, err := c.identify(v.policy, token)
		if err != nil {
			return err
		} else if w == nil {
			return Errorf(UnknownCaller, "the token is not a workload's, and cannot enrol").WithHint("send it as the bearer token of each call instead")
		}
		s, err = c.enrollWorkload(ctx, &Caller{Role: roleWorkload, Name: token.Issuer, Key: proof.Key, view: v, now: c.now()}, proof, w, token)
		return err
	})
	return s, err
}

func (c *CA) enrollWorkload(ctx context.Context, caller *Caller, proof Proof, w *Workload, token *IdentityToken) (*Session, error) {
	r := caller.record("session.enroll", Changed)
	r.Agent, r.Key = w.Agent, proof.Key
	instance, anchors, err := w.read(token)
	if err != nil {
		return nil, c.refuse(ctx, caller, r, err)
	}
	r.Details = map[string]string{"instance": instance}
	origin := "workload/" + Fingerprint([]byte(token.URL+" "+instance))

	s := newSession(caller, w.Agent, anchors, w.TTL)
	s.TokenHash, s.TokenSpent, s.Key = c.newToken().Hash(), true, proof.Key // A token that nobody gets.
	if err := c.chargeEnrolment(origin, caller.now); err != nil {
		return nil, err
	}
	return commitValue(ctx, c, caller, func(t *tx) (*Session, error) {
		if err := t.spendProof(proof); err != nil {
			return nil, err
		}
		known, earlier, err := t.originated(origin)
		if err != nil {
			return nil, err
		}
		if earlier != nil {
			r.Session = earlier.ID
		}
		switch err := blocked(caller.view.blocks, w.Agent, ""); {
		case err != nil:
			return nil, t.refuse(r, err)
		case known && (earlier == nil || earlier.standing(caller.now) != nil):
			return nil, t.refuse(r, Errorf(SessionEnded, "this run has had its session").WithHint("a new pod or a new run gets a new one"))
		case known && earlier.Agent != w.Agent:
			return nil, t.refuse(r, Errorf(TokenUsed, "this run has enrolled as another agent").WithHint("have an operator add a claim to `instance` that tells its jobs apart"))
		case known && earlier.Key != proof.Key:
			return nil, t.refuse(r, Errorf(TokenUsed, "this run has enrolled with another key").WithHint("keep the home for as long as the run lasts; if that was not you, the token leaked"))
		case known:
			return earlier, nil
		}
		if err := c.checkUnused(t, r, proof.Key); err != nil {
			return nil, err
		}
		return s, t.startSession(s, r, origin)
	})
}

// read takes from a token which run it is of, and the session's anchors.
func (w *Workload) read(token *IdentityToken) (instance string, anchors map[string]string, err error) {
	need := func(claim string) string {
		value := token.text(claim)
		if value == "" || len(value) > maxAnchorValue {
			err = Errorf(BearerInvalid, "the token lacks the claim %s, or it is not 1 to %d bytes of text", claim, maxAnchorValue).
				WithHint("have an operator check `instance` and `anchors` of the workload in the policy")
		}
		return value
	}
	var parts []string
	for _, claim := range w.Instance {
		parts = append(parts, fmt.Sprintf("%s=%q", claim, need(claim)))
	}
	anchors = map[string]string{}
	for name, claim := range w.Anchors {
		anchors[name] = need(claim)
	}
	return strings.Join(parts, " "), anchors, err
}
