package engine

import (
	"context"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// An ApprovalState is where a request for approval stands, until it expires.
type ApprovalState string

// The states.
const (
	Pending  ApprovalState = "pending"
	Approved ApprovalState = "approved"
	Denied   ApprovalState = "denied"
	Used     ApprovalState = "spent"
	// Void is for good: its grant has changed, or the approver who agreed to it has.
	Void ApprovalState = "void"
)

// An Approval is a request that the policy allows if a person agrees.
type Approval struct {
	ID  string
	Seq int64 // of the record of its asking

	Session, Agent, Destination, Rule string
	Values                            policy.Values
	Login, Command                    string
	Approvers                         []string
	// Digest is a hash of all that is approved. It buys nothing else, not even
	// under the same grant once that has changed.
	Digest string
	Why    string // the agent's own words

	State       ApprovalState
	Period      bool // it buys any number of credentials until it expires
	DecidedBy   string
	RequestedAt time.Time
	ExpiresAt   time.Time
	Announced   bool
}

// An ApprovalFilter selects approvals. A zero field selects all.
type ApprovalFilter struct {
	ID, Session string
	State       ApprovalState
	Approvers   []string  // only those that one of them may decide
	LiveAt      time.Time // only those that are neither spent nor expired then, nor of an ended session
	Unannounced bool
	Before      int64 // only those with a lower Seq
	After       int64 // only those with a higher one
	OldestFirst bool
	Limit       int
}

// errApprovalNeeded is a decision that waits for an approval which nobody was asked for yet.
var errApprovalNeeded = ca.Errorf(ca.ApprovalPending, "the request needs approval")

// grant returns the one that a is under, or nil if that has changed so that no request can match a any more.
func (a *Approval) grant(p *policy.Policy) *policy.Grant {
	for _, g := range p.GrantsFor(a.Agent, a.Destination) {
		if g.Name == a.Rule && g.Digest(a.Destination, a.Values) == a.Digest {
			return g
		}
	}
	return nil
}

func (a *Approval) void(p *policy.Policy) bool { return a.grant(p) == nil }

// findApproval returns the one that lets the proposal through.
func (pr *issueRequest) findApproval(ctx context.Context, store Reader) (*Approval, error) {
	// A credential needs a second or two of life within a period.
	live, err := store.Approvals(ctx, ApprovalFilter{Session: pr.Session.ID, LiveAt: pr.At.Truncate(time.Second).Add(time.Second), Limit: -1})
	if err != nil {
		return nil, storeError(err)
	}
	terms, pending := pr.Digest(), 0
	for _, a := range live {
		switch {
		case a.State == Void:
		case a.Digest != terms && a.State == Pending && !a.void(pr.Policy):
			pending++
		case a.Digest != terms:
		case a.State == Approved:
			return a, nil
		case a.State == Denied:
			return nil, a.about(ca.Errorf(ca.ApprovalDenied, "an approver has denied this request").WithHint("do without, or tell whoever started the session"))
		default:
			return nil, a.waiting()
		}
	}
	switch {
	case pr.awaited != "":
		return nil, ca.Errorf(ca.ApprovalExpired, "the request for approval has expired or is void, or its approval was spent").WithHint("ask anew if it is still needed")
	case pending >= pr.Policy.Limits[pr.Session.Agent].MaxPending:
		return nil, ca.Errorf(ca.TooManyApprovals, "this session has %d requests that wait for approval, which is its limit", pending).WithHint("wait until one is decided or expires")
	default:
		return nil, errApprovalNeeded
	}
}

func (a *Approval) waiting() error {
	return a.about(ca.Errorf(ca.ApprovalPending, "request %s waits for approval, until %s", a.ID, a.ExpiresAt.Format(time.RFC3339)).
		WithHint("an approver must run `mayfly approve %s`; then ask again with the same parameters", a.ID))
}

func (a *Approval) about(e *ca.Error) error {
	e.Approval = a.ID
	return e
}

// requestApproval stores a new request, and returns the error that says so.
func (c *CA) requestApproval(t *txn, pr *issueRequest, record ledger.Record) error {
	a := &Approval{
		ID: newID(), Session: pr.Session.ID, Agent: pr.Session.Agent, Destination: pr.Destination, Rule: pr.Grant.Name,
		Values: pr.Values, Login: pr.Login, Command: pr.Command, Approvers: pr.Grant.Confirm.Sorted(), Digest: pr.Digest(), Why: pr.Why,
		State: Pending, RequestedAt: t.now, ExpiresAt: approvalEnd(pr.Policy, pr.caller.Session, t.now, 0),
	}
	record.Event, record.Outcome, record.ExpiresAt = ledger.EventApprovalRequest, ledger.Changed, a.ExpiresAt
	addAllowed(&record, pr.Evaluation)
	record.AddDetails("approval", a.ID)
	t.record(record)
	a.Seq = t.head.Seq
	if err := t.PutApproval(t.ctx, a); err != nil {
		return err
	}
	return a.waiting()
}

// approvalEnd returns when a request or an answer made now expires. A period of 0 means the policy's.
func approvalEnd(p *policy.Policy, s *Session, now time.Time, period time.Duration) time.Time {
	if period == 0 {
		period = p.Limits[s.Agent].ApprovalTTL
	}
	return earlier(now.Add(period+time.Second).Truncate(time.Second), s.ExpiresAt)
}

// useApproval uses the approval, if any, that a credential was signed under. Now is that which stands.
func (t *txn) useApproval(signedUnder, now *Approval) error {
	switch {
	case now == nil:
		return nil
	case now.ID != signedUnder.ID:
		return errConflict
	case now.Period:
		return nil
	}
	now.State = Used
	return t.PutApproval(t.ctx, now)
}

// voidApprovals voids those that are void under either policy, and those whose approver is not the same in both.
func (t *txn) voidApprovals(caller *Caller, old, p *policy.Policy) error {
	live, err := t.Approvals(t.ctx, ApprovalFilter{LiveAt: t.settled, Limit: -1})
	if err != nil {
		return err
	}
	for _, a := range live {
		var cause string
		switch {
		case a.State != Pending && a.State != Approved:
			continue
		case a.void(old) || a.void(p):
			cause = "grant"
		case a.State == Approved && a.approverChanged(old, p):
			cause = "approver"
		default:
			continue
		}
		a.State = Void
		r := a.record(caller, ledger.EventApprovalVoid)
		r.AddDetails("cause", cause)
		t.record(r)
		if err := t.PutApproval(t.ctx, a); err != nil {
			return err
		}
	}
	return nil
}

// approverChanged reports whether whoever agreed to a may have lost the right to.
func (a *Approval) approverChanged(old, p *policy.Policy) bool {
	name, _, _ := strings.Cut(strings.TrimPrefix(a.DecidedBy, string(policy.RoleApprover)+"/"), "/")
	names := []string{name}
	// A person who signed in may be in several groups, of which the decision names only the first.
	if decider := old.Approver(name); decider != nil && decider.Identity != nil {
		names = append(names, a.Approvers...)
	}
	for _, approver := range names {
		was := old.Approver(approver)
		if approver != name && was != nil && was.Identity == nil {
			continue
		}
		if was == nil || !reflect.DeepEqual(was, p.Approver(approver)) {
			return true
		}
	}
	return false
}

func (a *Approval) record(caller *Caller, event ledger.Event) ledger.Record {
	r := caller.record(event, ledger.Changed)
	r.Agent, r.Session, r.Destination, r.Rule = a.Agent, a.Session, a.Destination, a.Rule
	r.AddDetails("approval", a.ID, "asked_as", strconv.FormatInt(a.Seq, 10))
	return r
}
