package engine_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

const storyPolicy = `
destinations: {api: {kind: x509}, crm: {kind: jwt, audience: a}, host: {kind: ssh, hosts: a.test}}
agents: {bot: {}}
approvers: {finance: {key: %s}}
grants:
  - {name: a, who: bot, what: api}
  - {name: b, who: bot, what: crm, params: {order: {pin: true}}, how: {quota: 2}}
  - {name: c, who: bot, what: host, how: {login: a, confirm: finance}}
`

// A story makes every call that writes to the store. After a failure it calls again, as a client would, and it
// keeps the answers so that they can be compared with the ledger.
type story struct {
	*fixture

	policy  string
	finance pki.PublicKey

	// failAt maps the index of a call to the commit of that call which fails. Commits are counted from 1.
	failAt map[int]int64
	lost   bool // lost means that a failing commit is lost. Otherwise it is stored, but reported as failed.
	// commits has the number of commits that the first try of each call made.
	commits     []int64
	commitsVary bool

	received   []*engine.Credential
	refusals   int
	deliveries int
	retries    int
}

// withRetry makes the story's next call, and makes it again if the store failed.
func withRetry[T any](s *story, call func() (T, error)) (T, error) {
	s.t.Helper()
	index := len(s.commits)
	failing := s.failAt[len(s.commits)]
	s.store.failCommit(failing, s.lost)
	result, err := call()
	made := s.store.commits.Load()
	s.commits = append(s.commits, made)
	if made < failing && !s.commitsVary {
		s.t.Errorf("call %d made %d commits, so its commit %d never failed", index, made, failing)
	}
	s.store.failCommit(0, s.lost)
	if ca.ReasonOf(err) != ca.StoreUnavailable {
		return result, err
	}
	if cred, _ := any(result).(*engine.Credential); cred != nil {
		s.t.Fatalf("credential %s came with the failure %v", cred.Serial, err)
	}
	s.retries++
	return call()
}

// do requires a call to succeed. A retry may instead fail with one of the reasons that mean "already done".
func (s *story) do(by pki.PublicKey, call func(context.Context, *engine.Caller) error, alreadyDone ...ca.Reason) {
	s.t.Helper()
	ctx := s.t.Context()
	before := s.retries
	_, err := withRetry(s, func() (any, error) {
		return nil, s.As(ctx, proofOf(by), func(caller *engine.Caller) error { return call(ctx, caller) })
	})
	if retried := s.retries > before; retried && slices.Contains(alreadyDone, ca.ReasonOf(err)) {
		return
	}
	Check(s.t, err)
}

func (s *story) ask(a agent, destination string, want ca.Reason) (cred *engine.Credential, approval string) {
	s.t.Helper()
	req := engine.Request{Destination: destination, PublicKey: newKey(s.t).DER(), Attempt: fmt.Sprint(len(s.commits))}
	if destination == "crm" {
		req.Params = params{"order": "A-1"}
	}
	cred, err := withRetry(s, func() (*engine.Credential, error) { return s.issue(a, req) })
	Equal(s.t, fmt.Sprint("the answer for ", destination, ": ", err), ca.ReasonOf(err), want)
	if err == nil {
		s.received = append(s.received, cred)
		return cred, ""
	}
	if want != ca.ApprovalPending && want != ca.SessionEnded {
		s.refusals++
	}
	return nil, ca.AsError(err).Approval
}

// enrollOnce enrols a new key, and checks that the token then works for no other key.
func (s *story) enrollOnce(token ca.Token) agent {
	s.t.Helper()
	key := newKey(s.t)
	Must(withRetry(s, func() (any, error) { return nil, s.enroll(key, token) }))(s.t)
	_, err := withRetry(s, func() (any, error) { return nil, s.enroll(newKey(s.t), token) })
	FailsWith(s.t, err, ca.TokenUsed)
	return agent{key: key}
}

func (s *story) applyPolicy(source string) {
	s.t.Helper()
	Must(withRetry(s, func() (any, error) { return nil, s.apply(source) }))(s.t)
}

func (s *story) tell() {
	s.applyPolicy("destinations: {api: {kind: x509}}")
	// Two roots are made at once and may share commits, so the number of commits differs between runs.
	s.commitsVary = true
	s.applyPolicy(s.policy)
	s.commitsVary = false
	var token ca.Token
	s.do(s.operator, func(ctx context.Context, c *engine.Caller) (err error) {
		req := engine.SessionRequest{Agent: "bot", Environment: "prod", PlatformSession: "sesn_1"}
		_, token, err = s.StartSession(ctx, c, req)
		return err
	})
	bot := s.enrollOnce(token)

	first, _ := s.ask(bot, "api", "")
	s.ask(bot, "nothing", ca.NotGranted)
	s.ask(bot, "crm", "")
	s.ask(bot, "crm", "")
	s.ask(bot, "crm", ca.QuotaSpent)
	_, pending := s.ask(bot, "host", ca.ApprovalPending)
	s.do(s.finance, func(ctx context.Context, c *engine.Caller) error {
		return second(s.ResolveApproval(ctx, c, pending, true, 0))
	}, ca.BadStep)
	shell, _ := s.ask(bot, "host", "")
	s.ask(bot, "host", ca.ApprovalPending)

	s.runGuard(shell.Serial)
	s.rotateAndRollBack(bot, first)
	s.revokeAndLift(bot, first.Serial)
	s.applyPolicy(s.policy + "denials: [{name: d, what: api}]")
	s.ask(bot, "api", ca.NotGranted)
	s.endByWebhook()
	s.ask(bot, "crm", ca.SessionEnded)

	signed := Must(withRetry(s, func() (*ledger.Signed, error) { return s.Checkpoint(s.t.Context(), s.admin()) }))(s.t)
	s.do(s.operator, func(ctx context.Context, c *engine.Caller) error {
		return second(s.Prune(ctx, c, 0, signed.Note, s.now().Add(-time.Minute)))
	})
}

// runGuard adds a guard, which fetches a host certificate and records a command of the certificate with that serial.
func (s *story) runGuard(serial string) {
	var token ca.Token
	s.do(s.operator, func(ctx context.Context, c *engine.Caller) (err error) {
		_, token, err = s.AddGuard(ctx, c, "host", []string{"a.test"})
		return err
	})
	guard := s.enrollOnce(token).key
	s.do(guard, func(ctx context.Context, c *engine.Caller) error {
		return s.Acknowledge(ctx, c, engine.Report{Roots: []int{1}})
	})
	s.do(guard, func(ctx context.Context, c *engine.Caller) error {
		cred, err := s.IssueHost(ctx, c, newKey(s.t).DER())
		if err == nil {
			s.received = append(s.received, cred)
		}
		return err
	})
	var command *engine.Command
	s.do(guard, func(ctx context.Context, c *engine.Caller) (err error) {
		command, err = s.StartCommand(ctx, c, serial, []byte("true"), nil)
		return err
	})
	s.do(guard, func(ctx context.Context, c *engine.Caller) error {
		return s.EndCommand(ctx, c, command.ID, "")
	}, ca.NotFound)
}

// rotateAndRollBack checks after each step that the right root signs, and that every certificate still verifies.
func (s *story) rotateAndRollBack(bot agent, first *engine.Credential) {
	held := []*engine.Credential{first}
	for _, c := range []struct {
		step   rotation.Step
		states string
		signer int
	}{
		{rotation.Stage, "active staged", 1},
		{rotation.Activate, "retiring active", 2},
		{rotation.Rollback, "active retiring", 1},
	} {
		s.do(s.operator, func(ctx context.Context, caller *engine.Caller) error {
			if c.step == rotation.Rollback {
				// Only its attempt tells a repeated rollback from a second one.
				caller = caller.WithAttempt("Rotate", []byte(c.step))
			}
			return second(s.Rotate(ctx, caller, rotation.ForClients, "api", c.step))
		}, ca.BadStep)
		Equal(s.t, "the generations after "+string(c.step), s.states(rotation.ForClients, "api"), c.states)
		next, _ := s.ask(bot, "api", "")
		Equal(s.t, "the generation that signs after "+string(c.step), next.Generation, c.signer)
		held = append(held, next)
		for _, cred := range held {
			Check(s.t, s.verify(cred, "api"))
		}
	}
}

func (s *story) revokeAndLift(bot agent, serial string) {
	target := engine.Target{By: engine.ByDestination, Name: "api"}
	s.do(s.operator, func(ctx context.Context, c *engine.Caller) error { return second(s.Revoke(ctx, c, target)) })
	s.ask(bot, "api", ca.Revoked)
	s.mustBeRevoked("api", serial)
	s.do(s.operator, func(ctx context.Context, c *engine.Caller) error { return s.Lift(ctx, c, target) }, ca.NotFound)
	s.ask(bot, "api", "")
}

// endByWebhook delivers one webhook under two attempts, of which only the first should succeed.
func (s *story) endByWebhook() {
	body := []byte(`{"data": {"type": "session.deleted", "id": "sesn_1"}}`)
	for _, attempt := range []string{"first", "another"} {
		delivery := engine.Delivery{ID: "1", Signature: "good", Attempt: attempt, Body: body}
		_, err := withRetry(s, func() (*engine.Webhook, error) {
			return s.VerifyWebhook(s.t.Context(), s.admin(), "prod", delivery)
		})
		if err == nil {
			s.deliveries++
		}
	}
}

// checkLedger compares the ledger, as a restarted CA finds it, with the answers that the story got.
func (s *story) checkLedger() {
	t := s.t
	f := s.replica()
	var export bytes.Buffer
	Check(t, f.Export(t.Context(), f.admin(), &export, 0, 0))
	Check(t, new(ledger.Verifier).Read(&export))
	issued := map[string]bool{}
	count := map[string]int{}
	for _, r := range f.records(ledger.RecordFilter{}) {
		count[string(r.Event)+" "+string(r.Outcome)]++
		if r.Outcome == ledger.Issued {
			issued[r.Serial] = true
			count[string(r.Event)+" "+r.Destination]++
		}
	}
	for _, cred := range s.received {
		if !issued[cred.Serial] {
			t.Errorf("serial %s was handed out, and is not in the ledger", cred.Serial)
		}
	}
	if recorded := count["issue refused"]; recorded < s.refusals {
		t.Errorf("the ledger has %d refusals, and the agent got %d", recorded, s.refusals)
	}
	Equal(t, "credentials under a quota of 2", count["issue crm"], 2)
	Equal(t, "credentials for one approval", count["issue host"], 1)
	Equal(t, "successful deliveries of one webhook", s.deliveries, 1)
	Equal(t, "rollbacks", count["root.rollback changed"], 1)
	Equal(t, "policies", count["policy.apply changed"], 3)
}

// runStory returns the number of commits that each call made.
func runStory(t *testing.T, failAt map[int]int64, lost bool) []int64 {
	t.Helper()
	s := &story{fixture: newFixture(t, ""), finance: newKey(t), failAt: failAt, lost: lost}
	s.policy = fmt.Sprintf(storyPolicy, s.finance)
	s.advance(time.Hour) // This leaves an old record to prune.
	s.tell()
	s.checkLedger()
	return s.commits
}

func TestEveryCommitCanFailEitherWay(t *testing.T) {
	t.Parallel()
	// A run without failures shows which commits there are. Each further run fails every tenth of them, so the cost
	// grows with the length of the story and not with its square. Nine commits succeed between two failures.
	const stride = 10
	var plans [stride]map[int]int64
	for i := range plans {
		plans[i] = map[int]int64{}
	}
	total := 0
	for call, commits := range runStory(t, nil, false) {
		if commits > stride {
			t.Fatalf("call %d makes %d commits, and a run can fail only one of each call; raise the stride", call,
				commits)
		}
		for commit := range commits {
			plans[total%stride][call] = commit + 1
			total++
		}
	}
	t.Logf("the story has %d commits", total)
	for i, plan := range plans {
		for _, lost := range []bool{true, false} {
			t.Run(fmt.Sprintf("from commit %d lost=%t", i+1, lost), func(t *testing.T) { runStory(t, plan, lost) })
		}
	}
}
