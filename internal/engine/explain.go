package engine

import (
	"context"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// Explain is [policy.Policy.Explain] for the policy in force, and also knows of revocations.
// Given the id of a session, it uses that session's anchors and trail.
func (c *CA) Explain(
	ctx context.Context, caller *Caller, scenario *policy.Scenario, sessionID string,
) (*policy.Explanation, error) {
	if err := c.requireRole(ctx, caller, "Explain", policy.RoleOperator); err != nil {
		return nil, err
	}
	snap := caller.snapshot
	if snap.PolicyVersion == 0 {
		return nil, errNoPolicy()
	}
	if snap.unreadable != nil {
		return nil, snap.unreadable
	}
	var (
		session *Session
		trail   *policy.Trail
		stopped error // why the request would fail whatever the policy says
		err     error
	)
	if sessionID != "" {
		if session, trail, err = c.Session(ctx, caller, sessionID); err != nil {
			return nil, err
		}
		scenario.Session = session.forPolicy()
		stopped = session.checkActive(scenario.At)
	}
	e, err := snap.policy.Explain(scenario, trail)
	if err != nil {
		return nil, err
	}
	if stopped == nil && e.Verdict != policy.Refused {
		stopped = snap.blocks.check(scenario.Session.Agent, scenario.Destination)
	}
	if stopped != nil {
		return &policy.Explanation{Verdict: policy.Refused, ToAgent: ca.AsError(stopped)}, nil
	}
	var r ledger.Record
	c.addOverridden(&r, e.Evaluation)
	if e.Refusal != nil {
		c.addRefusal(&r, e.Refusal)
	}
	e.Redacted = r.Details
	if session != nil && e.Verdict != policy.Refused {
		e.TTL = min(e.TTL, session.ExpiresAt.Sub(scenario.At).Truncate(time.Second))
	}
	return e, nil
}
