package engine_test

import (
	"context"
	"crypto"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	"github.com/mayfly-ca/mayfly/internal/server/api"
	"github.com/mayfly-ca/mayfly/internal/server/authn"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// An apiFixture is a fixture behind the real API, with a real client for each role.
type apiFixture struct {
	*fixture

	address, policy                  string
	admin, finance, bot, guardClient *client.Client
	session                          string
}

func serve(t *testing.T) *apiFixture {
	t.Helper()
	adminKey, financeKey := newSigner(t), newSigner(t)
	operator := Must(pki.NewPublicKey(adminKey.Public()))(t)
	s := &apiFixture{fixture: openFixture(t, emptyStore(t), operator, ""), policy: fmt.Sprintf(`
destinations: {api: {kind: x509}, host: {kind: ssh, hosts: [a.test, b.test]}, pay: {kind: jwt, audience: a}}
agents: {bot: {}, other: {}}
approvers: {finance: {key: %s}}
grants:
  - {name: a, who: bot, what: api, how: {quota: 1}}
  - {name: b, who: bot, what: host, how: {login: a}}
  - {name: c, who: bot, what: pay, how: {confirm: finance}}
`, Must(pki.NewPublicKey(financeKey.Public()))(t))}
	Check(t, s.apply(s.policy))

	server, _ := api.New(s.CA, api.Options{Tokens: &authn.Verifier{}, Log: slog.New(slog.DiscardHandler)})
	listener := Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	go func() { _ = server.Serve(api.NewListener(listener, 100)) }()
	t.Cleanup(server.Stop)
	s.address = listener.Addr().String()

	s.admin = s.client(adminKey)
	s.finance = s.client(financeKey)
	s.bot = s.client(newSigner(t))
	s.guardClient = s.client(newSigner(t))
	started := Must(s.admin.API.StartSession(t.Context(), &pb.StartSessionRequest{Agent: "bot"}))(t)
	s.session = started.GetSession().GetId()
	Must(s.bot.API.Enroll(t.Context(), enrolment(started.GetToken())))(t)
	addGuard := &pb.AddGuardRequest{Destination: "host", Hosts: []string{"a.test"}}
	added := Must(s.admin.API.AddGuard(t.Context(), addGuard))(t)
	Must(s.guardClient.API.Enroll(t.Context(), enrolment(added.GetToken())))(t)
	return s
}

func enrolment(token string) *pb.EnrollRequest {
	return &pb.EnrollRequest{Voucher: &pb.EnrollRequest_Token{Token: token}}
}

func (s *apiFixture) client(key crypto.Signer) *client.Client {
	_, pins := s.Roots()
	c := Must(client.New(s.address, pins, key))(s.t)
	s.t.Cleanup(func() { _ = c.Close() })
	return c
}

func (s *apiFixture) enrollNewKey(token string) *pb.EnrollResponse {
	return Must(s.client(newSigner(s.t)).API.Enroll(s.t.Context(), enrolment(token)))(s.t)
}

// request returns the id of a new request for approval.
func (s *apiFixture) request() string {
	_, err := s.bot.Issue(s.t.Context(), "pay", nil)
	FailsWith(s.t, err, ca.ApprovalPending)
	return ca.AsError(err).Approval
}

func (s *apiFixture) command() *pb.StartCommandRequest {
	serial := Must(s.bot.Issue(s.t.Context(), "host", newSigner(s.t).Public()))(s.t).GetSerial()
	return &pb.StartCommandRequest{Serial: Must(strconv.ParseUint(serial, 10, 64))(s.t), Asked: []byte("true")}
}

// A changeCase prepares a call of a method. The call returns what its reply says, apart from random values.
type changeCase struct {
	name    string // The name's first word is the method.
	prepare func(s *apiFixture) (call func() string)
	// again lists the events that a retry may record a second time, because they change nothing.
	again []ledger.Event
}

func rotationCase(step rotation.Step, before ...rotation.Step) changeCase {
	return changeCase{name: "Rotate " + string(step), prepare: func(s *apiFixture) func() string {
		for _, earlier := range before {
			Check(s.t, s.rotate(rotation.ForClients, "api", earlier))
		}
		return func() string {
			Must(s.admin.API.Rotate(s.t.Context(), &pb.RotateRequest{Destination: "api", Step: string(step)}))(s.t)
			return s.states(rotation.ForClients, "api")
		}
	}}
}

var changeCases = []changeCase{
	rotationCase(rotation.Auto),
	rotationCase(rotation.Stage),
	rotationCase(rotation.Activate, rotation.Stage),
	rotationCase(rotation.Retire, rotation.Stage, rotation.Activate),
	rotationCase(rotation.Rollback, rotation.Stage, rotation.Activate),
	rotationCase(rotation.Compromise),
	{
		name:  "StartSession",
		again: []ledger.Event{ledger.EventSessionToken},
		prepare: func(s *apiFixture) func() string {
			return func() string {
				reply := Must(s.admin.API.StartSession(s.t.Context(), &pb.StartSessionRequest{Agent: "other"}))(s.t)
				return s.enrollNewKey(reply.GetToken()).GetSession().GetState()
			}
		},
	},
	{name: "Enroll", prepare: func(s *apiFixture) func() string {
		token := Must(s.start(s.operator, "other", nil, 0))(s.t).Encode()
		return func() string {
			return s.enrollNewKey(token).GetSession().GetState()
		}
	}},
	{name: "EndSession", prepare: func(s *apiFixture) func() string {
		return func() string {
			reply := Must(s.admin.API.EndSession(s.t.Context(), &pb.EndSessionRequest{Id: s.session}))(s.t)
			return reply.GetSession().GetState()
		}
	}},
	{
		name:  "Issue under a quota",
		again: []ledger.Event{ledger.EventIssueRepeat},
		prepare: func(s *apiFixture) func() string {
			return func() string {
				return fmt.Sprint(Must(s.bot.Issue(s.t.Context(), "api", newSigner(s.t).Public()))(s.t).GetSingleUse())
			}
		},
	},
	{name: "Issue that asks for approval", prepare: func(s *apiFixture) func() string {
		return func() string { return fmt.Sprint(s.request() != "") }
	}},
	{
		name:  "Issue through Await",
		again: []ledger.Event{ledger.EventIssueRepeat},
		prepare: func(s *apiFixture) func() string {
			id := s.request()
			Must(s.finance.API.Approve(s.t.Context(), &pb.ApproveRequest{Id: id}))(s.t)
			return func() string {
				return fmt.Sprint(Must(s.bot.Await(s.t.Context(), id, "pay", nil))(s.t).GetSingleUse())
			}
		},
	},
	{
		name:  "VerifyWebhook",
		again: []ledger.Event{ledger.EventWebhook},
		prepare: func(s *apiFixture) func() string {
			req := &pb.VerifyWebhookRequest{Environment: "prod", Id: "1", Signature: "good"}
			return func() string { return Must(s.admin.API.VerifyWebhook(s.t.Context(), req))(s.t).GetId() }
		},
	},
	{name: "ApplyPolicy", prepare: func(s *apiFixture) func() string {
		req := &pb.ApplyPolicyRequest{Source: []byte(strings.Replace(s.policy, "{api:", "{new: {kind: ssh}, api:", 1))}
		return func() string {
			reply := Must(s.admin.API.ApplyPolicy(s.t.Context(), req))(s.t)
			return fmt.Sprint("version ", reply.GetVersion(), " with changes: ", len(reply.GetChanges()))
		}
	}},
	{name: "Approve", prepare: func(s *apiFixture) func() string {
		req := &pb.ApproveRequest{Id: s.request()}
		return func() string { return Must(s.finance.API.Approve(s.t.Context(), req))(s.t).GetApproval().GetState() }
	}},
	{name: "Deny", prepare: func(s *apiFixture) func() string {
		req := &pb.DenyRequest{Id: s.request()}
		return func() string { return Must(s.finance.API.Deny(s.t.Context(), req))(s.t).GetApproval().GetState() }
	}},
	{name: "GetCheckpoint", prepare: func(s *apiFixture) func() string {
		return func() string {
			return fmt.Sprint(Must(s.admin.API.GetCheckpoint(s.t.Context(), &pb.GetCheckpointRequest{}))(s.t).GetSize())
		}
	}},
	{name: "PruneLedger", prepare: func(s *apiFixture) func() string {
		req := &pb.PruneLedgerRequest{Checkpoint: Must(s.Checkpoint(s.t.Context(), s.fixture.admin()))(s.t).Note}
		return func() string { return fmt.Sprint(Must(s.admin.API.PruneLedger(s.t.Context(), req))(s.t).GetPruned()) }
	}},
	{name: "Revoke", prepare: func(s *apiFixture) func() string {
		Must(s.guardClient.API.StartCommand(s.t.Context(), s.command()))(s.t)
		return func() string {
			req := &pb.RevokeRequest{Target: &pb.RevokeRequest_Agent{Agent: "bot"}}
			results := Must(s.admin.API.Revoke(s.t.Context(), req))(s.t).GetDestinations()
			return fmt.Sprint(len(results), results[0].GetCertificates(), results[0].GetCommands())
		}
	}},
	{name: "Revoke with lift", prepare: func(s *apiFixture) func() string {
		Must(s.revoke(engine.ByAgent, "bot"))(s.t)
		req := &pb.RevokeRequest{Target: &pb.RevokeRequest_Agent{Agent: "bot"}, Lift: true}
		return func() string { return Must(s.admin.API.Revoke(s.t.Context(), req))(s.t).String() }
	}},
	{
		name:  "AddGuard",
		again: []ledger.Event{ledger.EventGuardRemove, ledger.EventGuardAdd},
		prepare: func(s *apiFixture) func() string {
			return func() string {
				req := &pb.AddGuardRequest{Destination: "host", Hosts: []string{"b.test"}}
				reply := Must(s.admin.API.AddGuard(s.t.Context(), req))(s.t)
				s.enrollNewKey(reply.GetToken())
				return fmt.Sprint("guards: ", len(Must(s.store.Guards(s.t.Context(), ""))(s.t)))
			}
		},
	},
	{name: "RemoveGuard", prepare: func(s *apiFixture) func() string {
		req := &pb.RemoveGuardRequest{Destination: "host", Name: "a.test"}
		return func() string { return Must(s.admin.API.RemoveGuard(s.t.Context(), req))(s.t).String() }
	}},
	{name: "Acknowledge", prepare: func(s *apiFixture) func() string {
		req := &pb.AcknowledgeRequest{Report: &pb.Report{Roots: []int32{1}}}
		return func() string { return Must(s.guardClient.API.Acknowledge(s.t.Context(), req))(s.t).String() }
	}},
	{
		name:  "IssueHostCertificate",
		again: []ledger.Event{ledger.EventHostIssue},
		prepare: func(s *apiFixture) func() string {
			req := &pb.IssueHostCertificateRequest{PublicKey: newKey(s.t).DER()}
			return func() string {
				return fmt.Sprint(Must(s.guardClient.API.IssueHostCertificate(s.t.Context(), req))(s.t).GetGeneration())
			}
		},
	},
	{name: "StartCommand", prepare: func(s *apiFixture) func() string {
		req := s.command()
		return func() string {
			return fmt.Sprint(Must(s.guardClient.API.StartCommand(s.t.Context(), req))(s.t).GetId())
		}
	}},
	{name: "EndCommand", prepare: func(s *apiFixture) func() string {
		req := &pb.EndCommandRequest{
			Id: Must(s.guardClient.API.StartCommand(s.t.Context(), s.command()))(s.t).GetId(), Cut: string(ca.Revoked),
		}
		return func() string { return Must(s.guardClient.API.EndCommand(s.t.Context(), req))(s.t).String() }
	}},
}

func TestEveryMethodThatChangesSomethingHasACase(t *testing.T) {
	t.Parallel()
	for _, method := range pb.MayflyService_ServiceDesc.Methods {
		name := method.MethodName
		reads := slices.ContainsFunc([]string{"Get", "List", "Count", "Explain"}, func(verb string) bool {
			return strings.HasPrefix(name, verb)
		})
		hasCase := slices.ContainsFunc(changeCases, func(c changeCase) bool {
			return strings.Fields(c.name)[0] == name
		})
		if !reads && !hasCase {
			t.Errorf("%s has no case in changeCases", name)
		}
	}
}

// run makes the call with one of its commits failing, or none for 0.
func (c changeCase) run(t *testing.T, commit int64, lost bool) (outcome string, commits int64) {
	t.Helper()
	s := serve(t)
	call := c.prepare(s)
	before := Must(s.LastSeq(t.Context(), s.fixture.admin()))(t)
	s.store.failCommit(commit, lost)
	reply := call()
	commits = s.store.commits.Load()

	var events []string
	for _, r := range s.records(ledger.RecordFilter{After: before}) {
		// If a step fails to make an intermediate, maintenance makes it later.
		if r.Event != ledger.EventIntermediateCreate && !slices.Contains(c.again, r.Event) {
			events = append(events, string(r.Event)+" "+string(r.Outcome))
		}
	}
	return fmt.Sprintf("reply %q, records %q", reply, events), commits
}

func TestARetryAfterAnyFailedCommitChangesNothingTwice(t *testing.T) {
	t.Parallel()
	// A case mostly waits for the client's pause before a retry. With t.Parallel only one case a core would run.
	var cases errgroup.Group
	cases.SetLimit(8)
	for _, c := range changeCases {
		cases.Go(func() error {
			t.Run(c.name, c.failEachCommit)
			return nil
		})
	}
	Check(t, cases.Wait())
}

// failEachCommit checks that the call has the same outcome whichever of its commits fails, in either way.
func (c changeCase) failEachCommit(t *testing.T) {
	t.Helper()
	var (
		want    string
		commits int64
	)
	t.Run("no failure", func(t *testing.T) { want, commits = c.run(t, 0, false) })
	for commit := range commits {
		for _, lost := range []bool{true, false} {
			t.Run(fmt.Sprint(commit+1, " lost=", lost), func(t *testing.T) {
				got, _ := c.run(t, commit+1, lost)
				Equal(t, "the outcome", got, want)
			})
		}
	}
}

func TestAwaitCollectsACredentialWhoseReplyWasLostInAnOutage(t *testing.T) {
	t.Parallel()
	s := serve(t)
	id := s.request()
	Must(s.finance.API.Approve(t.Context(), &pb.ApproveRequest{Id: id}))(t)
	// Every commit is stored and reported as failed, until the client has given up its first request.
	s.keys.during.Store(new(func() { s.store.misreport.Store(true) }))
	requests := 0
	endOutage := func(*pb.IssueRequest) {
		requests++
		if requests == 2 {
			s.store.misreport.Store(false)
		}
	}
	reply := Must(s.bot.Await(t.Context(), id, "pay", nil, endOutage))(t)
	Equal(t, "requests", requests, 2)
	issued := s.records(ledger.RecordFilter{Outcome: ledger.Issued})
	Equal(t, "credentials issued", len(issued), 1)
	Equal(t, "the serial", reply.GetSerial(), issued[0].Serial)
}

func TestATLSConfigLosesNoQuotaInAnOutage(t *testing.T) {
	t.Parallel()
	s := serve(t)
	Check(t, s.try(s.agent("bot", 0), "api")) // The series exists, so the next commit is the certificate's.
	config := s.bot.TLSConfig("api")
	s.store.misreport.Store(true)
	FailsWith(t, second(config.GetClientCertificate(nil)), ca.StoreUnavailable)
	s.store.misreport.Store(false)
	Eventually(t, "the certificate that used the quota of 1", func() error {
		return second(config.GetClientCertificate(nil))
	})
}

func TestLongRecordsComeInPagesThatAClientCanRead(t *testing.T) {
	t.Parallel()
	s := serve(t)
	req := s.command()
	req.Asked = slices.Repeat([]byte{0xff}, protocol.MaxCommand)
	const commands = 40 // Each takes 256 KiB once the ledger has quoted it.
	for range commands {
		Must(s.guardClient.API.StartCommand(t.Context(), req))(t)
		s.advance(time.Minute)
		req.Serial = s.command().GetSerial()
	}
	for name, list := range map[string]*pb.ListRecordsRequest{
		"newest first": {Outcome: "verified", PageSize: 1000},
		"oldest first": {Outcome: "verified", PageSize: 1000, After: 1},
	} {
		seen := map[int64]bool{}
		for more := true; more; {
			reply := Must(s.admin.API.ListRecords(t.Context(), list))(t)
			if n := len(reply.GetRecords()); n > 17 {
				t.Fatalf("%s: a page has %d records of 256 KiB", name, n)
			}
			for _, r := range reply.GetRecords() {
				seen[r.GetSeq()] = true
			}
			if list.GetAfter() > 0 {
				list.After = reply.GetLastSeq()
				more = len(reply.GetRecords()) > 0
			} else {
				list.PageToken = reply.GetNextPageToken()
				more = reply.GetNextPageToken() != ""
			}
		}
		Equal(t, name+": records", len(seen), commands)
	}
}

func TestAnAttemptBuysNothingButWhatItWasGiven(t *testing.T) {
	t.Parallel()
	f := newFixture(t, `
destinations: {api: {kind: x509}}
agents: {bot: {}}
grants: [{name: g, who: bot, what: api, params: {n: {}}, how: {quota: 1}}]`)
	bot := f.agent("bot", 0)
	replicas := []*fixture{f, f.replica()}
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
		func(r *engine.Request) { r.PublicKey = newKey(t).DER() },
		func(r *engine.Request) { r.Params = params{"n": "2"} },
		func(r *engine.Request) { r.Attempt = "two" },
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
