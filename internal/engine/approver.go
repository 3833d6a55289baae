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

// maxUngrantedShown is how many refusals that no rule made are shown to an approver.
const maxUngrantedShown = 10

// An ApprovalDetail is an approval with what its session has done so far, as an approver sees it.
type ApprovalDetail struct {
	*Approval

	// These are what the grant would give, unless the approval is void.
	TTL        time.Duration
	Extensions []string

	SessionDetail *Session
	Trail         []policy.TrailEntry
	Refused       int             // how often the session was refused
	Refusals      []ledger.Record // the latest refusal of each sort
	Pruned        bool            // some of the session's records are gone from the ledger
}

// Approvals lists the approvals that match and that the caller may decide. An operator sees all, and decides none.
func (c *CA) Approvals(ctx context.Context, caller *Caller, f ApprovalFilter) (details []ApprovalDetail, _ error) {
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
		detail, err := c.approvalDetail(ctx, caller.snapshot.policy, a)
		if err != nil {
			return nil, storeError(err)
		}
		details = append(details, *detail)
	}
	return details, nil
}

func (c *CA) approvalDetail(ctx context.Context, p *policy.Policy, a *Approval) (*ApprovalDetail, error) {
	session, err := c.store.Session(ctx, a.Session)
	if err != nil {
		return nil, err
	}
	trail, err := c.store.Trail(ctx, session.Seq)
	if err != nil {
		return nil, err
	}
	refusals, total, err := c.store.Refusals(ctx, session.Seq)
	if err != nil {
		return nil, err
	}
	detail := &ApprovalDetail{
		Approval: a, SessionDetail: session, Trail: trail.Entries,
		Refused: total, Refusals: refusalsToShow(p, refusals), Pruned: session.Seq <= c.latest.Load().Pruned,
	}
	g := a.grant(p)
	if g == nil {
		a.State = Void
		return detail, nil
	}
	detail.TTL = g.TTL
	if p.Destinations[a.Destination].Kind.Traits().HasOptions {
		detail.Extensions = g.Extensions
	}
	return detail, nil
}

// refusalsToShow keeps the latest refusal of each sort, with those of parameters first. Every sort that a rule made
// is kept, so that an agent cannot bury one under others. The name of a destination that the policy lacks is left out.
func refusalsToShow(p *policy.Policy, refusals []ledger.Record) []ledger.Record {
	var ofParams, ofRules, ungranted []ledger.Record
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
		case len(ungranted) < maxUngrantedShown:
			ungranted = append(ungranted, r)
		}
		seen[sort] = true
	}
	return slices.Concat(ofParams, ofRules, ungranted)
}

// ResolveApproval approves a request, for one credential or for a period, or denies it.
// Denying also withdraws an earlier approval, but revokes no credential that was issued under it.
func (c *CA) ResolveApproval(
	ctx context.Context, caller *Caller, id string, approve bool, period time.Duration,
) (*Approval, error) {
	if err := c.requireRole(ctx, caller, "ResolveApproval", policy.RoleApprover); err != nil {
		return nil, err
	}
	validPeriod := approve && period >= time.Second && period <= protocol.MaxSessionTTL
	if period != 0 && !validPeriod {
		return nil, ca.Errorf(ca.BadRequest, "%s cannot be the period", period).
			WithHint("approve for 1 second to 7 days, or give none")
	}
	state, event := Denied, ledger.EventApprovalDeny
	if approve {
		state, event = Approved, ledger.EventApprovalApprove
	}
	if err := c.chargeRecord(caller); err != nil {
		return nil, err
	}
	return commitOnce(ctx, c, caller, func(t *txn) (*Approval, error) {
		a, err := t.approvalFor(caller, id)
		if err != nil {
			return nil, err
		}
		s, err := t.Session(t.ctx, a.Session)
		if err != nil {
			return nil, err
		}
		r := a.newRecord(caller, event)
		if err := a.checkDecidable(caller, s, state, t.now); err != nil {
			return nil, t.refuse(r, err)
		}
		a.State = state
		a.Period = period != 0
		a.DecidedBy = caller.String()
		a.ExpiresAt = approvalEnd(caller.snapshot.policy, s, t.now, period)
		r.ExpiresAt = a.ExpiresAt
		if a.Period {
			r.AddDetails("period", period.String())
		}
		t.record(r)
		return a, t.write().PutApproval(t.ctx, a)
	})
}

// approvalFor finds an approval that the approver may decide.
func (t *txn) approvalFor(approver *Caller, id string) (*Approval, error) {
	filter := ApprovalFilter{ID: strings.ToLower(id), Approvers: approver.approves.Sorted(), Limit: 1}
	found, err := t.Approvals(t.ctx, filter)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 || id == "" {
		return nil, ca.Errorf(ca.NotFound, "there is no request %.63q for %s to decide", id, approver).
			WithHint("`mayfly approvals` lists those that wait")
	}
	return found[0], nil
}

func (a *Approval) checkDecidable(caller *Caller, s *Session, to ApprovalState, now time.Time) error {
	startedSession := func(person string) bool { return slices.Contains(s.StarterIDs, person) }
	switch {
	case slices.ContainsFunc(caller.personIDs(), startedSession):
		return ca.Errorf(ca.Forbidden, "%s started this session, as %s", caller, s.StartedBy).
			WithHint("another approver must decide")
	case s.checkActive(now) != nil:
		return ca.Errorf(ca.ApprovalExpired, "the session that asked is %s", s.State(now)).
			WithHint("there is nothing left to decide")
	case a.State == Used || a.State == Denied || a.State == to:
		return ca.Errorf(ca.BadStep, "request %s is already %s, as decided by %s", a.ID, a.State, a.DecidedBy).
			WithHint("`mayfly approvals --all` shows the state of each request")
	case !now.Before(a.ExpiresAt):
		return ca.Errorf(ca.ApprovalExpired, "request %s expired at %s", a.ID, a.ExpiresAt.Format(time.RFC3339)).
			WithHint("the agent must ask again")
	case a.State == Void, to == Approved && a.grantChanged(caller.snapshot.policy):
		return ca.Errorf(ca.ApprovalExpired, "request %s is void, since its grant or its approver has changed", a.ID).
			WithHint("the agent must ask again")
	default:
		return nil
	}
}
