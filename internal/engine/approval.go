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

// An ApprovalState is the state of a request for approval, until the request expires.
type ApprovalState string

// The states. Their values are stored.
const (
	Pending  ApprovalState = "pending"
	Approved ApprovalState = "approved"
	Denied   ApprovalState = "denied"
	Used     ApprovalState = "spent"
	// Void is final. It means that the grant has changed, or that the approver who agreed has.
	Void ApprovalState = "void"
)

// An Approval is a request that the policy allows if a person agrees.
type Approval struct {
	ID  string
	Seq int64 // of the record in which it was asked for

	Session, Agent, Destination, Rule string
	Values                            policy.Values
	Login, Command                    string
	Approvers                         []string
	// Digest is a hash of all that is approved; see [policy.Grant.Digest]. Only a request with the same digest can
	// use the approval, so a change to the grant makes it useless.
	Digest string
	Why    string // the agent's own words

	State       ApprovalState
	Period      bool // it allows any number of credentials until it expires
	DecidedBy   string
	RequestedAt time.Time
	ExpiresAt   time.Time
	Announced   bool
}

// An ApprovalFilter selects approvals. A zero field selects all.
type ApprovalFilter struct {
	ID, Session string
	State       ApprovalState
	Approvers   []string  // only approvals that one of these may decide
	LiveAt      time.Time // only approvals that are neither used nor expired then, nor of an ended session
	Unannounced bool
	Before      int64 // only approvals with a lower Seq
	After       int64 // only approvals with a higher Seq
	OldestFirst bool
	Limit       int // -1 for no limit
}

// errApprovalNeeded means that a request needs an approval for which nobody has been asked yet.
var errApprovalNeeded = ca.Errorf(ca.ApprovalPending, "the request needs approval")

// grant returns the approval's grant, or nil if the grant has changed so that no request can match the approval.
func (a *Approval) grant(p *policy.Policy) *policy.Grant {
	for _, g := range p.GrantsFor(a.Agent, a.Destination) {
		if g.Name == a.Rule && g.Digest(a.Destination, a.Values) == a.Digest {
			return g
		}
	}
	return nil
}

func (a *Approval) grantChanged(p *policy.Policy) bool { return a.grant(p) == nil }

// findApproval returns the approval that lets the request through, or an error that says why there is none.
func (req *issueRequest) findApproval(ctx context.Context, store requestReader) (*Approval, error) {
	// An approval for a period must leave the credential at least one whole second of life.
	liveAt := req.At.Truncate(time.Second).Add(time.Second)
	live, err := store.Approvals(ctx, ApprovalFilter{Session: req.Session.ID, LiveAt: liveAt, Limit: -1})
	if err != nil {
		return nil, storeError(err)
	}
	digest := req.Digest()
	othersPending := 0
	for _, a := range live {
		switch {
		case a.State == Void:
		case a.Digest != digest:
			if a.State == Pending && !a.grantChanged(req.Policy) {
				othersPending++
			}
		case a.State == Approved:
			return a, nil
		case a.State == Denied:
			return nil, a.errDenied()
		default:
			return nil, a.errPending()
		}
	}
	switch {
	case req.awaited != "":
		const problem = "the request for approval has expired or is void, or its approval was used up"
		return nil, ca.Errorf(ca.ApprovalExpired, problem).WithHint("ask again if it is still needed")
	case othersPending >= req.Policy.Limits[req.Session.Agent].MaxPending:
		const problem = "this session has %d requests that wait for approval, which is its limit"
		return nil, ca.Errorf(ca.TooManyApprovals, problem, othersPending).
			WithHint("wait until one is decided or expires")
	default:
		return nil, errApprovalNeeded
	}
}

func (a *Approval) errPending() error {
	until := a.ExpiresAt.Format(time.RFC3339)
	e := ca.Errorf(ca.ApprovalPending, "request %s waits for approval, until %s", a.ID, until)
	e.Approval = a.ID
	return e.WithHint("an approver must run `mayfly approve %s`; then ask again with the same parameters", a.ID)
}

func (a *Approval) errDenied() error {
	e := ca.Errorf(ca.ApprovalDenied, "an approver has denied this request")
	e.Approval = a.ID
	return e.WithHint("do without, or tell whoever started the session")
}

// requestApproval stores a new request for approval, and returns the error that tells the agent to wait.
func (t *txn) requestApproval(req *issueRequest, record ledger.Record) error {
	a := &Approval{
		ID:          newID(),
		Session:     req.Session.ID,
		Agent:       req.Session.Agent,
		Destination: req.Destination,
		Rule:        req.Grant.Name,
		Values:      req.Values,
		Login:       req.Login,
		Command:     req.Command,
		Approvers:   req.Grant.Confirm.Sorted(),
		Digest:      req.Digest(),
		Why:         req.Why,
		State:       Pending,
		RequestedAt: t.now,
		ExpiresAt:   approvalEnd(req.Policy, req.caller.Session, t.now, 0),
	}
	record.Event = ledger.EventApprovalRequest
	record.Outcome = ledger.Changed
	record.ExpiresAt = a.ExpiresAt
	addAllowed(&record, req.Evaluation)
	record.AddDetails("approval", a.ID)
	t.record(record)
	a.Seq = t.head.Seq
	if err := t.write().PutApproval(t.ctx, a); err != nil {
		return err
	}
	t.keepWrites()
	return a.errPending()
}

// approvalEnd returns when a request or an answer that is made now expires. A period of 0 means the policy's default.
func approvalEnd(p *policy.Policy, s *Session, now time.Time, period time.Duration) time.Time {
	if period == 0 {
		period = p.Limits[s.Agent].ApprovalTTL
	}
	return earlier(now.Add(period+time.Second).Truncate(time.Second), s.ExpiresAt)
}

// useApproval uses up the approval, if any, under which a credential was signed.
// current is the approval as read inside the transaction.
func (t *txn) useApproval(signedUnder, current *Approval) error {
	switch {
	case current == nil:
		return nil
	case current.ID != signedUnder.ID:
		return errConflict
	case current.Period:
		return nil
	}
	current.State = Used
	return t.write().PutApproval(t.ctx, current)
}

// voidApprovals voids the approvals whose grant or approver differs between the old policy and p.
// The state is stored, so that putting the old policy back revives none of them.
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
		case a.grantChanged(old) || a.grantChanged(p):
			cause = "grant"
		case a.State == Approved && a.approverChanged(old, p):
			cause = "approver"
		default:
			continue
		}
		a.State = Void
		r := a.newRecord(caller, ledger.EventApprovalVoid)
		r.AddDetails("cause", cause)
		t.record(r)
		if err := t.write().PutApproval(t.ctx, a); err != nil {
			return err
		}
	}
	return nil
}

// approverChanged reports whether the person who approved may have lost the right to do so.
func (a *Approval) approverChanged(old, p *policy.Policy) bool {
	// DecidedBy has the stored form of [Caller.String].
	name, _, _ := strings.Cut(strings.TrimPrefix(a.DecidedBy, string(policy.RoleApprover)+"/"), "/")
	names := []string{name}
	// A person with an OIDC token may match several approvers, and DecidedBy names only the first.
	if decider := old.Approver(name); decider != nil && decider.Identity != nil {
		names = append(names, a.Approvers...)
	}
	for _, approver := range names {
		was := old.Approver(approver)
		someoneElsesKey := approver != name && was != nil && was.Identity == nil
		if someoneElsesKey {
			continue
		}
		if was == nil || !reflect.DeepEqual(was, p.Approver(approver)) {
			return true
		}
	}
	return false
}

func (a *Approval) newRecord(caller *Caller, event ledger.Event) ledger.Record {
	r := caller.newRecord(event, ledger.Changed)
	r.Agent = a.Agent
	r.Session = a.Session
	r.Destination = a.Destination
	r.Rule = a.Rule
	r.AddDetails("approval", a.ID, "asked_as", strconv.FormatInt(a.Seq, 10))
	return r
}
