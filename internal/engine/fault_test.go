package engine_test

import (
	"bytes"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// A story does everything that writes to the store. After a failure it asks
// again, as a client would, and it notes what it was told.
type story struct {
	*fixture

	policy  string
	finance pki.PublicKey

	received   []*engine.Credential
	refusals   int
	deliveries int
	failures   int
}

// twice returns the second answer if the first was a failure of the store.
func twice[T any](s *story, call func() (T, error)) (T, error) {
	result, err := call()
	if ca.ReasonOf(err) != ca.StoreUnavailable {
		return result, err
	}
	_, isCredential := any(result).(*engine.Credential)
	Equal(s.t, "a credential came with the failure", isCredential && !reflect.ValueOf(result).IsNil(), false)
	s.failures++
	return call()
}

// do takes success or, from the second try at what is already done, one of the reasons.
func (s *story) do(by pki.PublicKey, call func(context.Context, *engine.Caller) error, done ...ca.Reason) {
	s.t.Helper()
	before := s.failures
	_, err := twice(s, func() (any, error) {
		return nil, s.As(s.t.Context(), proofOf(by), func(caller *engine.Caller) error { return call(s.t.Context(), caller) })
	})
	if s.failures == before || !slices.Contains(done, ca.ReasonOf(err)) {
		Check(s.t, err)
	}
}

func (s *story) ask(a agent, destination string, want ca.Reason) (cred *engine.Credential, approval string) {
	s.t.Helper()
	req := engine.Request{Destination: destination, PublicKey: newKey(s.t).DER(), Attempt: fmt.Sprint(len(s.received), s.refusals)}
	if destination == "crm" {
		req.Params = params{"order": "A-1"}
	}
	cred, err := twice(s, func() (*engine.Credential, error) { return s.issue(a, req) })
	Equal(s.t, fmt.Sprint("the answer for ", destination, ": ", err), ca.ReasonOf(err), want)
	if err == nil {
		s.received = append(s.received, cred)
	} else if want != ca.ApprovalPending && want != ca.SessionEnded {
		s.refusals++
	}
	if err != nil {
		approval = ca.AsError(err).Approval
	}
	return cred, approval
}

func (s *story) enrolled(token ca.Token) agent {
	a := agent{key: newKey(s.t)}
	Must(twice(s, func() (any, error) {
		session, _, err := s.Enroll(s.t.Context(), proofOf(a.key), token)
		if session != nil {
			a.id = session.ID
		}
		return nil, err
	}))(s.t)
	_, err := twice(s, func() (any, error) { return nil, s.enroll(newKey(s.t), token) })
	FailsWith(s.t, err, ca.TokenUsed)
	return a
}

func (s *story) tell() {
	t, ctx := s.t, s.t.Context()
	apply := func(source string) { Must(twice(s, func() (any, error) { return nil, s.apply(source) }))(t) }
	apply(s.policy)
	var token ca.Token
	s.do(s.operator, func(ctx context.Context, c *engine.Caller) (err error) {
		_, token, err = s.StartSession(ctx, c, engine.SessionRequest{Agent: "bot", Environment: "prod", PlatformSession: "sesn_1"})
		return err
	})
	bot := s.enrolled(token)

	first, _ := s.ask(bot, "api", "")
	s.ask(bot, "nothing", ca.NotGranted)
	s.ask(bot, "crm", "")
	s.ask(bot, "crm", "")
	s.ask(bot, "crm", ca.QuotaSpent)
	_, pending := s.ask(bot, "host", ca.ApprovalPending)
	s.do(s.finance, func(ctx context.Context, c *engine.Caller) error {
		_, err := s.ResolveApproval(ctx, c, pending, true, 0)
		return err
	}, ca.BadStep)
	shell, _ := s.ask(bot, "host", "")
	s.ask(bot, "host", ca.ApprovalPending)

	s.do(s.operator, func(ctx context.Context, c *engine.Caller) (err error) {
		_, token, err = s.AddGuard(ctx, c, "host", []string{"a.test"})
		return err
	})
	guard := s.enrolled(token).key
	s.do(guard, func(ctx context.Context, c *engine.Caller) error {
		return s.Acknowledge(ctx, c, engine.Report{Roots: []int{1}})
	})
	s.do(guard, func(ctx context.Context, c *engine.Caller) error {
		cred, err := s.IssueHost(ctx, c, newKey(t).DER())
		if err == nil {
			s.received = append(s.received, cred)
		}
		return err
	})
	var command *engine.Command
	s.do(guard, func(ctx context.Context, c *engine.Caller) (err error) {
		command, err = s.StartCommand(ctx, c, shell.Serial, []byte("true"), nil)
		return err
	})
	s.do(guard, func(ctx context.Context, c *engine.Caller) error { return s.EndCommand(ctx, c, command.ID, "") }, ca.NotFound)

	for _, step := range []rotation.Step{rotation.Stage, rotation.Activate} {
		s.do(s.operator, func(ctx context.Context, c *engine.Caller) error {
			_, err := s.Rotate(ctx, c, rotation.ForClients, "api", step)
			return err
		}, ca.BadStep)
		next, _ := s.ask(bot, "api", "")
		Check(t, s.verify(first, "api"))
		Check(t, s.verify(next, "api"))
	}

	target := engine.Target{By: engine.ByDestination, Name: "api"}
	s.do(s.operator, func(ctx context.Context, c *engine.Caller) error {
		_, err := s.Revoke(ctx, c, target)
		return err
	})
	s.ask(bot, "api", ca.Revoked)
	s.mustBeRevoked("api", first.Serial)
	s.do(s.operator, func(ctx context.Context, c *engine.Caller) error { return s.Lift(ctx, c, target) }, ca.NotFound)
	s.ask(bot, "api", "")
	apply(s.policy + "denials: [{name: d, what: api}]")
	s.ask(bot, "api", ca.NotGranted)

	for _, attempt := range []string{"first", "another"} {
		_, err := twice(s, func() (*engine.Webhook, error) {
			return as(s.fixture, s.operator, func(ctx context.Context, c *engine.Caller) (*engine.Webhook, error) {
				return s.VerifyWebhook(ctx, c, "prod", engine.Delivery{ID: "1", Signature: "good", Attempt: attempt, Body: []byte(`{"data": {"type": "session.deleted", "id": "sesn_1"}}`)})
			})
		})
		if err == nil {
			s.deliveries++
		}
	}
	s.ask(bot, "crm", ca.SessionEnded)
	signed := Must(twice(s, func() (*ledger.Signed, error) { return s.Checkpoint(ctx, s.admin()) }))(t)
	s.do(s.operator, func(ctx context.Context, c *engine.Caller) error {
		_, err := s.Prune(ctx, c, 0, signed.Note, s.now().Add(-time.Minute))
		return err
	})
}

// check holds the ledger, as a restarted CA finds it, against what the story was told.
func (s *story) check() {
	t, f := s.t, s.replica()
	var export bytes.Buffer
	Check(t, f.Export(t.Context(), f.admin(), &export, 0, 0))
	Check(t, new(ledger.Verifier).Read(&export))
	issued, count := map[string]bool{}, map[string]int{}
	for _, r := range f.records(ledger.RecordFilter{}) {
		count[string(r.Event)+" "+string(r.Outcome)]++
		if r.Outcome == ledger.Issued {
			issued[r.Serial], count[string(r.Event)+" "+r.Destination] = true, count[string(r.Event)+" "+r.Destination]+1
		}
	}
	for _, cred := range s.received {
		Equal(t, cred.Serial+" is in the ledger", issued[cred.Serial], true)
	}
	Equal(t, "each refusal is in the ledger", count["issue refused"] >= s.refusals, true)
	Equal(t, "what a quota of 2, one approval and one delivery gave", [3]int{count["issue crm"], count["issue host"], s.deliveries}, [3]int{2, 1, 1})
	Equal(t, "policies", count["policy.apply changed"], 2)
}

func TestEveryCommitCanFailEitherWay(t *testing.T) {
	t.Parallel()
	run := func(t *testing.T, commit int64, lost bool) *story {
		t.Helper()
		s := &story{fixture: newFixture(t, ""), finance: newKey(t)}
		s.policy = strings.ReplaceAll(`
destinations: {api: {kind: x509}, crm: {kind: jwt, audience: a}, host: {kind: ssh, hosts: a.test}}
agents: {bot: {}}
approvers: {finance: {key: KEY}}
grants:
  - {name: a, who: bot, what: api}
  - {name: b, who: bot, what: crm, params: {order: {pin: true}}, how: {quota: 2}}
  - {name: c, who: bot, what: host, how: {login: a, confirm: finance}}
`, "KEY", s.finance.String())
		s.advance(time.Hour) // So that there is something old to prune.
		s.store.commits.Store(0)
		s.store.only.Store(commit)
		s.store.lose.Store(lost)
		s.store.misstep.Store(!lost)
		s.tell()
		s.check()
		return s
	}
	commits := run(t, -1, false).store.commits.Load()
	t.Logf("the story has %d commits", commits)
	for commit := range commits {
		for _, lost := range []bool{true, false} {
			t.Run(fmt.Sprint(commit+1, " lost=", lost), func(t *testing.T) { run(t, commit+1, lost) })
		}
	}
}

func TestAnAttemptBuysNothingButWhatItWasGiven(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "destinations: {api: {kind: x509}}\nagents: {bot: {}}\ngrants: [{name: g, who: bot, what: api, params: {n: {}}, how: {quota: 1}}]")
	bot, replicas := f.agent("bot", 0), []*fixture{f, f.replica()}
	req := engine.Request{Destination: "api", PublicKey: newKey(t).DER(), Params: params{"n": "1"}, Attempt: "one"}
	serials := make(chan string)
	for i := range 20 {
		go func() {
			cred, err := replicas[i%2].issue(bot, req)
			if err != nil {
				cred = &engine.Credential{Signed: pki.Signed{Serial: err.Error()}}
			}
			serials <- cred.Serial
		}()
	}
	serial := <-serials
	for range 19 {
		Equal(t, "the serial", <-serials, serial)
	}
	for _, change := range []func(*engine.Request){
		func(r *engine.Request) { r.PublicKey = newKey(t).DER() }, func(r *engine.Request) { r.Params = params{"n": "2"} }, func(r *engine.Request) { r.Attempt = "two" },
	} {
		other := req
		change(&other)
		_, err := f.issue(bot, other)
		FailsWith(t, err, ca.QuotaSpent)
	}
	Must(as(f, f.operator, func(ctx context.Context, c *engine.Caller) ([]engine.RevocationResult, error) {
		return f.Revoke(ctx, c, engine.Target{By: engine.BySerial, Name: serial})
	}))(t)
	_, err := f.issue(bot, req)
	FailsWith(t, err, ca.Revoked)
	f.advance(policy.DefaultTTL)
	_, err = f.issue(bot, req)
	FailsWith(t, err, ca.QuotaSpent)
}
