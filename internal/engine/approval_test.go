package engine_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

type approvalFixture struct {
	*fixture

	policy            string
	finance, security pki.PublicKey
	bot               agent
}

func newApprovalFixture(t *testing.T) *approvalFixture {
	t.Helper()
	f := &approvalFixture{finance: newKey(t), security: newKey(t)}
	f.policy = fmt.Sprintf(`
destinations: {pay: {kind: ssh}, refund: {kind: ssh}}
agents: {bot: {}}
control_planes: {portal: {issuer: portal, claims: {groups: staff}, agents: [bot]}}
approvers:
  finance: {key: %s}
  security: {key: %s}
  auditors: {issuer: corp, claims: {groups: audit}}
  managers: {issuer: corp, claims: {groups: managers}}
grants:
  - {name: g, who: bot, what: [pay, refund], params: {n: {type: int}}, how: {login: a, confirm: [finance, managers]}}
`, f.finance, f.security)
	f.fixture = newFixture(t, f.policy)
	f.bot = f.agent("bot", 0)
	return f
}

func payment(n int) engine.Request {
	return engine.Request{Destination: "pay", Params: params{"n": strconv.Itoa(n)}}
}

func (f *approvalFixture) pay(n int) error {
	_, err := f.issue(f.bot, payment(n))
	return err
}

// pending requests a payment that must wait for approval, and returns the id of the approval.
func (f *approvalFixture) pending(n int) string {
	f.t.Helper()
	err := f.pay(n)
	FailsWith(f.t, err, ca.ApprovalPending)
	return ca.AsError(err).Approval
}

func (f *approvalFixture) resolve(proof engine.Proof, id string, approve bool, period time.Duration) error {
	return f.As(f.t.Context(), proof, func(caller *engine.Caller) error {
		_, err := f.ResolveApproval(f.t.Context(), caller, id, approve, period)
		return err
	})
}

func (f *approvalFixture) approve(id string, period time.Duration) error {
	return f.resolve(proofOf(f.finance), id, true, period)
}

func (f *approvalFixture) waiting(by pki.PublicKey) int {
	return len(f.approvals(by, engine.ApprovalFilter{State: engine.Pending, Limit: 100}))
}

func (f *approvalFixture) approvals(by pki.PublicKey, filter engine.ApprovalFilter) []engine.ApprovalDetail {
	return Must(as(f.fixture, by, func(ctx context.Context, caller *engine.Caller) ([]engine.ApprovalDetail, error) {
		return f.Approvals(ctx, caller, filter)
	}))(f.t)
}

func TestOneApprovalGivesOneCredential(t *testing.T) {
	t.Parallel()
	f := newApprovalFixture(t)
	Equal(t, "answers", fmt.Sprint(f.race(f.bot, func(int) engine.Request {
		return payment(1)
	})), "map[pay APPROVAL_PENDING:100]")
	Equal(t, "requests", f.waiting(f.finance), 1)
	id := f.pending(1)
	Check(t, f.approve(id, 0))

	// The approval covers no other value, destination or session.
	f.pending(2)
	_, err := f.issue(f.bot, engine.Request{Destination: "refund", Params: payment(1).Params})
	FailsWith(t, err, ca.ApprovalPending)
	_, err = f.issue(f.agent("bot", 0), engine.Request{Destination: "pay", Params: payment(1).Params, Approval: id})
	FailsWith(t, err, ca.ApprovalExpired)

	Equal(t, "answers", fmt.Sprint(f.race(f.bot, func(int) engine.Request {
		return payment(1)
	})), "map[pay:1 pay APPROVAL_PENDING:99]")
	Equal(t, "who approved", f.records(ledger.RecordFilter{Outcome: ledger.Issued})[0].Details["approved_by"],
		"approver/finance")
	FailsWith(t, f.approve(id, 0), ca.BadStep, "already spent")
}

func TestAnApprovalForAPeriod(t *testing.T) {
	t.Parallel()
	f := newApprovalFixture(t)
	Check(t, f.approve(f.pending(1), time.Minute))
	for range 3 {
		Equal(t, "shortened by", Must(f.issue(f.bot, payment(1)))(t).ShortenedBy, "approval")
		f.advance(21 * time.Second)
	}
	id := f.pending(1)
	Check(t, f.approve(id, time.Hour))
	Check(t, f.pay(1))
	f.keys.during.Store(new(func() { Check(t, f.resolve(proofOf(f.finance), id, false, 0)) }))
	FailsWith(t, f.pay(1), ca.ApprovalDenied)
	FailsWith(t, f.approve(id, 0), ca.BadStep, "already denied")
}

func TestRequestsAreCappedAndExpire(t *testing.T) {
	t.Parallel()
	f := newApprovalFixture(t)
	var ids []string
	for n := range policy.DefaultLimits.MaxPending {
		ids = append(ids, f.pending(n))
	}
	FailsWith(t, f.pay(99), ca.TooManyApprovals)
	Check(t, f.approve(ids[0], 0))
	f.pending(99)

	f.advance(policy.DefaultLimits.ApprovalTTL + time.Second)
	Equal(t, "requests", f.waiting(f.finance), 0)
	FailsWith(t, f.approve(ids[1], 0), ca.ApprovalExpired)
	id := f.pending(0) // The earlier approval of this payment has expired.
	Check(t, f.end(f.operator, f.bot.id))
	Equal(t, "requests of an ended session", f.waiting(f.finance), 0)
	FailsWith(t, f.approve(id, 0), ca.ApprovalExpired, "ended")
}

func TestOnlyAGrantsApproverDecidesAndNotForTheirOwnSession(t *testing.T) {
	t.Parallel()
	f := newApprovalFixture(t)
	person := func(issuer, sub string) engine.Proof {
		token := identityToken(t, issuer, `{"sub": "`+sub+`", "groups": ["staff", "audit", "managers"]}`)
		token.URL = "https://login" // Both issuers are one provider, with an audience for each role.
		return engine.Proof{Token: token}
	}
	Check(t, f.As(t.Context(), person("portal", "u1"), func(caller *engine.Caller) error {
		_, token, err := f.StartSession(t.Context(), caller, engine.SessionRequest{Agent: "bot"})
		Check(t, err)
		f.bot.key = newKey(t)
		return f.enroll(f.bot.key, token)
	}))
	id := f.pending(1)
	Equal(t, "requests that finance sees", f.waiting(f.finance), 1)
	Equal(t, "requests that security sees", f.waiting(f.security), 0)
	Equal(t, "requests that an operator sees", f.waiting(f.operator), 1)
	FailsWith(t, f.resolve(proofOf(f.security), id, true, 0), ca.NotFound)
	for _, otherRole := range []pki.PublicKey{f.operator, f.bot.key} {
		FailsWith(t, f.resolve(proofOf(otherRole), id, true, 0), ca.Forbidden)
	}
	FailsWith(t, f.approve("", 0), ca.NotFound)
	FailsWith(t, f.resolve(person("corp", "u1"), id, true, 0), ca.Forbidden, "started this session")
	f.pending(1)
	Check(t, f.resolve(person("corp", "u2"), id, true, 0))
	Check(t, f.pay(1))
}

func TestARequestWhoseGrantHasChangedIsVoid(t *testing.T) {
	t.Parallel()
	f := newApprovalFixture(t)
	var id string
	for n := range policy.DefaultLimits.MaxPending {
		id = f.pending(n)
	}
	Check(t, f.apply(strings.Replace(f.policy, "login: a", "login: a, ttl: 1h", 1)))
	FailsWith(t, f.approve(id, 0), ca.ApprovalExpired, "void")
	Check(t, f.approve(f.pending(0), 0))
}

func TestAnAgentCanNeitherBuryARefusalNorWriteToTheApprover(t *testing.T) {
	t.Parallel()
	f := newApprovalFixture(t)
	_, err := f.issue(f.bot, engine.Request{Destination: "pay", Params: params{"n": "50,000"}})
	FailsWith(t, err, ca.ParamRefused)
	for i := range 20 {
		_, err = f.issue(f.bot, engine.Request{Destination: fmt.Sprint("trustme-", i)})
		FailsWith(t, err, ca.NotGranted)
		_, err = f.issue(f.bot, engine.Request{Destination: "pay", Params: params{fmt.Sprint("trustme_", i): "1"}})
		FailsWith(t, err, ca.ParamRefused)
	}
	f.pending(1)
	shown := f.approvals(f.finance, engine.ApprovalFilter{Limit: 1})[0]
	Equal(t, "refusals", shown.Refused, 41)
	Equal(t, "sorts of refusal", len(shown.Refusals), 3)
	Equal(t, "the first refusal shown", shown.Refusals[0].Details["value.masked"], "5*****")
	lacks(t, fmt.Sprint(shown.Refusals), "trustme")
}

func TestAVoidApprovalStaysVoid(t *testing.T) {
	t.Parallel()
	manager := func(t *testing.T) engine.Proof {
		token := identityToken(t, "corp", `{"sub": "u1", "groups": ["audit", "managers"]}`)
		return engine.Proof{Token: token}
	}
	newLogin := func(*approvalFixture) (string, string) { return "login: a", "login: root" }
	newGroup := func(*approvalFixture) (string, string) { return "groups: managers", "groups: directors" }
	newFinanceKey := func(f *approvalFixture) (string, string) { return f.finance.String(), newKey(f.t).String() }
	for name, c := range map[string]struct {
		byManager bool
		edit      func(f *approvalFixture) (from, to string)
		void      bool
	}{
		"the grant changes":          {false, newLogin, true},
		"the approver has a new key": {false, newFinanceKey, true},
		"the approver's group moves": {true, newGroup, true},
		"another approver changes":   {false, newGroup, false},
		"another key changes":        {true, newFinanceKey, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := newApprovalFixture(t)
			approver := proofOf(f.finance)
			if c.byManager {
				approver = manager(t)
			}
			id := f.pending(1)
			Check(t, f.resolve(approver, id, true, time.Hour))
			from, to := c.edit(f)
			for _, source := range []string{strings.Replace(f.policy, from, to, 1), f.policy} {
				Check(t, f.apply(source))
				req := payment(1)
				req.Approval = id
				if _, err := f.issue(f.bot, req); c.void {
					FailsWith(t, err, ca.ApprovalExpired, "void")
				} else {
					Check(t, err)
				}
			}
		})
	}
}

func TestACredentialSaysWhetherItStandsForOneAction(t *testing.T) {
	t.Parallel()
	f := newApprovalFixture(t)
	Check(t, f.apply(strings.Replace(f.policy, "{pay:", "{counted: {kind: ssh}, each: {kind: ssh}, pay:", 1)+`
  - {name: counted, who: bot, what: counted, how: {login: a, quota: 3}}
  - {name: each, who: bot, what: each, params: {n: {}}, how: {login: a, quota: 3}}`))
	Check(t, f.approve(f.pending(1), 0))
	Check(t, f.approve(f.pending(2), time.Hour))
	for name, c := range map[string]struct {
		req  engine.Request
		want bool
	}{
		"approved once":           {payment(1), true},
		"approved for a period":   {payment(2), false},
		"a quota":                 {engine.Request{Destination: "counted"}, false},
		"a quota with parameters": {engine.Request{Destination: "each", Params: params{"n": "1"}}, true},
	} {
		c.req.Attempt, c.req.PublicKey = "repeated", newKey(t).DER()
		for range 2 {
			Equal(t, name, Must(f.issue(f.bot, c.req))(t).SingleUse, c.want)
		}
	}
}
