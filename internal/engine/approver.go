package engine

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

// shownPlainRefusals is how many sorts of refusal an approver is shown that no rule made.
const shownPlainRefusals = 10

// A ApprovalDetail is an approval with what its session has done so far.
type ApprovalDetail struct {
	*Approval

	// What else it would buy, unless it is void.
	TTL        time.Duration
	Extensions []string

	SessionDetail *Session
	Trail         []policy.TrailEntry
	Refused       int             // how often it was
	Refusals      []ledger.Record // the latest of each sort
	Pruned        bool            // some of its records are gone from the ledger
}

// Approvals lists those that match and that the caller may decide.
// An operator sees all, and decides none.
func (c *CA) Approvals(ctx context.Context, caller *Caller, f ApprovalFilter) (cases []ApprovalDetail, _ error) {
	if err := c.requireRole(ctx, caller, "Approvals", policy.RoleApprover, policy.RoleOperator); err != nil {
		return nil, err
	}
	f.LiveAt = caller.now
	if caller.Role != policy.RoleOperator {
		f.Approvers = caller.approves.Sorted()
	}
	list, err := c.store.Approvals(ctx, f)
	if err != nil {
		return nil, storeError(err)
	}
	for _, a := range list {
		one, err := c.approvalDetail(ctx, caller.snapshot.policy, a)
		if err != nil {
			return nil, storeError(err)
		}
		cases = append(cases, one)
	}
	return cases, nil
}

func (c *CA) approvalDetail(ctx context.Context, p *policy.Policy, a *Approval) (one ApprovalDetail, err error) {
	one.Approval = a
	if g := a.grant(p); g == nil {
		a.State = Void
	} else if p.Destinations[a.Destination].Kind.Traits().HasOptions {
		one.TTL, one.Extensions = g.TTL, g.Extensions
	} else {
		one.TTL = g.TTL
	}
	if one.SessionDetail, err = c.store.Session(ctx, a.Session); err != nil {
		return one, err
	}
	trail, err := c.store.Trail(ctx, one.SessionDetail.Seq)
	if err != nil {
		return one, err
	}
	one.Trail = trail.Entries
	refusals, total, err := c.store.Refusals(ctx, one.SessionDetail.Seq)
	one.Refused, one.Refusals, one.Pruned = total, latestOfEachKind(p, refusals), one.SessionDetail.Seq <= c.latest.Load().Pruned
	return one, err
}

// latestOfEachKind keeps the latest refusal of each sort, those of a parameter first. Every sort that a rule made is
// kept, so that an agent cannot bury one under others. A destination that is not in the policy is left out.
func latestOfEachKind(p *policy.Policy, refusals []ledger.Record) []ledger.Record {
	var ofParams, ofRules, plain []ledger.Record
	seen := map[[4]string]bool{}
	for _, r := range refusals {
		if p.Destinations[r.Destination] == nil {
			r.Destination = ""
		}
		sort := [4]string{r.Destination, string(r.Reason), r.Details["field"], r.Details["check"]}
		switch {
		case seen[sort]:
		case r.Details["field"] != "":
			ofParams = append(ofParams, r)
		case r.Rule != "" || r.Reason != ca.NotGranted:
			ofRules = append(ofRules, r)
		case len(plain) < shownPlainRefusals:
			plain = append(plain, r)
		}
		seen[sort] = true
	}
	return slices.Concat(ofParams, ofRules, plain)
}

// ResolveApproval approves a request, for one credential or for a period, or denies it.
// Denying also withdraws an approval, though not the credentials that it has bought.
func (c *CA) ResolveApproval(ctx context.Context, caller *Caller, id string, approve bool, period time.Duration) (*Approval, error) {
	if err := c.requireRole(ctx, caller, "ResolveApproval", policy.RoleApprover); err != nil {
		return nil, err
	}
	if period != 0 && (!approve || period < time.Second || period > protocol.MaxSessionTTL) {
		return nil, ca.Errorf(ca.BadRequest, "%s cannot be the period", period).WithHint("approve for 1 second to 7 days, or give none")
	}
	state, event := Denied, ledger.EventApprovalDeny
	if approve {
		state, event = Approved, ledger.EventApprovalApprove
	}
	if err := c.chargeRecord(caller); err != nil {
		return nil, err
	}
	return commitOnce(ctx, c, caller, func(t *txn) (*Approval, error) {
		found, err := t.Approvals(t.ctx, ApprovalFilter{ID: strings.ToLower(id), Approvers: caller.approves.Sorted(), Limit: 1})
		if err != nil {
			return nil, err
		} else if len(found) == 0 || id == "" {
			return nil, ca.Errorf(ca.NotFound, "there is no request %.63q for %s to decide", id, caller).WithHint("`mayfly approvals` lists those that wait")
		}
		a := found[0]
		s, err := t.Session(t.ctx, a.Session)
		if err != nil {
			return nil, err
		}
		r := a.record(caller, event)
		if err := a.decidable(caller, s, state, t.now); err != nil {
			return nil, t.refuse(r, err)
		}
		a.State, a.Period, a.DecidedBy = state, period != 0, caller.String()
		a.ExpiresAt = approvalEnd(caller.snapshot.policy, s, t.now, period)
		r.ExpiresAt = a.ExpiresAt
		if a.Period {
			r.AddDetails("period", period.String())
		}
		t.record(r)
		return a, t.PutApproval(t.ctx, a)
	})
}

func (a *Approval) decidable(caller *Caller, s *Session, to ApprovalState, now time.Time) error {
	switch {
	case slices.ContainsFunc(caller.personIDs(), func(person string) bool { return slices.Contains(s.StarterIDs, person) }):
		return ca.Errorf(ca.Forbidden, "%s started this session, as %s", caller, s.StartedBy).WithHint("another approver must decide")
	case s.checkActive(now) != nil:
		return ca.Errorf(ca.ApprovalExpired, "the session that asked is %s", s.State(now)).WithHint("there is nothing left to decide")
	case a.State == Used || a.State == Denied || a.State == to:
		return ca.Errorf(ca.BadStep, "request %s is already %s, on the word of %s", a.ID, a.State, a.DecidedBy).WithHint("`mayfly approvals --all` shows what stands")
	case !now.Before(a.ExpiresAt):
		return ca.Errorf(ca.ApprovalExpired, "request %s expired at %s", a.ID, a.ExpiresAt.Format(time.RFC3339)).WithHint("the agent must ask again")
	case a.State == Void, to == Approved && a.void(caller.snapshot.policy):
		return ca.Errorf(ca.ApprovalExpired, "request %s is void, since its grant or its approver has changed", a.ID).WithHint("the agent must ask again")
	default:
		return nil
	}
}
