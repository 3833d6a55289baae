package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/crypto/ssh"
	"google.golang.org/grpc"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/broker"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// confirmedWorld has one grant for all the destinations, each use of which the returned approver must approve.
func confirmedWorld(t *testing.T, kinds map[string]string) (*world, home) {
	t.Helper()
	w := newWorld(t, kinds, "")
	approver, key := w.keygen(t)
	w.rest = "agents: {bot: {rate_limit: 1000/s}}\napprovers: {finance: {key: " + key + "}}\ngrants:\n"
	for name, kind := range kinds {
		how := "confirm: finance"
		if kind == "ssh" {
			how += ", login: " + Login(t)
		}
		w.rest += fmt.Sprintf("  - {name: %s, who: bot, what: %[1]s, how: {%s}}\n", name, how)
	}
	w.applyAll(t)
	return w, approver
}

// approveWaiting approves the one request that waits.
func (h home) approveWaiting(t *testing.T, flags ...string) result {
	t.Helper()
	waiting := decode[struct{ Approvals []struct{ ID string } }](t, h.run(t, "approvals", "--json").ok(t)).Approvals
	Equal(t, "requests that wait", len(waiting), 1)
	return h.run(t, append([]string{"approve", waiting[0].ID}, flags...)...).exits(t, 0)
}

// countAtOnce runs try n times at once, and counts the results that have the phrase.
func countAtOnce(n int, phrase string, try func() string) int {
	var count atomic.Int64
	var all sync.WaitGroup
	for range n {
		all.Go(func() {
			if strings.Contains(try(), phrase) {
				count.Add(1)
			}
		})
	}
	all.Wait()
	return int(count.Load())
}

func (s *sidecar) output(script string) string {
	out, _ := s.sh(script).CombinedOutput()
	return string(out)
}

func TestOneApprovalServesOneUseThroughTheBroker(t *testing.T) {
	t.Parallel()
	w, approver := confirmedWorld(t, map[string]string{
		"bank": "jwt, audience: a", "api": "x509", "db": "x509, protocol: postgres",
		"queue": "x509, protocol: tcp", "host": "ssh",
	})
	served := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "served") }
	w.handle(t, "bank", served)
	w.handle(t, "api", served)
	w.handle(t, "queue", served)
	w.postgres(t, "db")
	w.sshd(t, "host")
	s := w.sidecar(t)
	for destination, try := range map[string]func() string{
		"bank": func() string { return s.get(t, "http://bank/") },
		"api":  func() string { return s.get(t, "http://api/") },
		"db":   func() string { return s.output(psql + `-c "SELECT 'served'"`) },
		"host": func() string { return s.output("ssh host echo served") },
		"queue": func() string {
			conn := s.dial(t, "queue.tcp")
			fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
			reply, _ := io.ReadAll(conn)
			return string(reply)
		},
	} {
		t.Run(destination, func(t *testing.T) {
			Equal(t, "uses before the approval", countAtOnce(1, "served", try), 0)
			approver.approveWaiting(t)
			for range 2 { // Asking gets the credential, and does not use it.
				Contains(t, s.ask(t, http.MethodPost, "http://mayfly.broker/ask/"+destination), "status 200")
			}
			Equal(t, "uses at the same time", countAtOnce(4, "served", try), 1)
			Equal(t, "later uses", countAtOnce(1, "served", try), 0)
			approver.approveWaiting(t, "--for", "10m")
			Equal(t, "uses within a period", countAtOnce(3, "served", try), 3)
			Equal(t, "credentials", w.issued(t, destination), 2)
		})
	}
}

func TestAQuotaWithParametersCountsUsesThroughTheBroker(t *testing.T) {
	t.Parallel()
	w := newWorld(t, map[string]string{"crm": "jwt, audience: a", "plain": "x509", "host": "ssh"}, `
agents: {bot: {}}
grants:
  - {name: a, who: bot, what: crm, params: {n: {type: int}}, how: {quota: 3}}
  - {name: b, who: bot, what: host, params: {n: {type: int}}, how: {quota: 3, login: `+Login(t)+`}}
  - {name: c, who: bot, what: plain, how: {quota: 1}}`)
	w.handle(t, "crm", echo)
	w.handle(t, "plain", echo)
	w.sshd(t, "host")
	s := w.sidecar(t)
	refund := func() string { return s.get(t, "http://crm/", "Mayfly-Params: n=1") }
	Equal(t, "requests that are refused", countAtOnce(50, "QUOTA_SPENT", refund), 47)
	Equal(t, "tokens", w.issued(t, "crm"), 3)

	Contains(t, s.ask(t, http.MethodPost, "http://mayfly.broker/ask/host", "Mayfly-Params: n=1"), "status 200")
	Equal(t, "logins", countAtOnce(5, "served", func() string { return s.output("ssh host echo served") }), 3)

	noParams := func() string { return s.get(t, "http://plain/") }
	Equal(t, "requests under a quota with no parameters", countAtOnce(5, "status 200", noParams), 5)
}

func TestOneApprovalServesOneCallOfATool(t *testing.T) {
	t.Parallel()
	w, approver := confirmedWorld(t, map[string]string{"bank": "jwt, audience: a", "host": "ssh"})
	w.handle(t, "bank", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "served") })
	w.sshd(t, "host")
	transport := &mcp.CommandTransport{Command: w.command(t, "mcp")}
	session := Must(mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil))(t)
	defer session.Close()
	for tool, arguments := range map[string]map[string]any{
		"http_request": {"destination": "bank", "path": "/"},
		"ssh_command":  {"destination": "host", "command": "echo served"},
	} {
		call := func() string {
			result := Must(session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: arguments}))(t)
			return result.Content[0].(*mcp.TextContent).Text
		}
		pending := regexp.MustCompile(`request (\w+) waits`).FindStringSubmatch(call())
		approver.run(t, "approve", pending[1]).ok(t)
		Equal(t, "calls of "+tool, countAtOnce(4, "served", call), 1)
		Contains(t, call(), "APPROVAL_PENDING")
	}
}

// Go's HTTP transport sends a request again if a connection that it reused breaks before the reply.
func TestASingleUseTokenIsNotSentAgainWhenAConnectionBreaks(t *testing.T) {
	t.Parallel()
	w := newWorld(t, map[string]string{"crm": "jwt, audience: a"},
		"agents: {bot: {}}\ngrants: [{name: a, who: bot, what: crm, params: {n: {}}, how: {quota: 9}}]")
	var refunds atomic.Int64
	w.handle(t, "crm", func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/refund" {
			refunds.Add(1)
			panic(http.ErrAbortHandler)
		}
	})
	s := w.sidecar(t)
	Contains(t, s.get(t, "http://crm/", "Mayfly-Params: n=1"), "status 200")
	Contains(t, s.ask(t, http.MethodPost, "http://crm/refund", "Mayfly-Params: n=2", "Idempotency-Key: a"),
		"status 502")
	Equal(t, "refunds that the server saw", refunds.Load(), 1)
}

func TestAnApprovalIsKeptWhileNothingWasSent(t *testing.T) {
	t.Parallel()
	w, approver := confirmedWorld(t, map[string]string{
		"bank": "jwt, audience: a", "db": "x509, protocol: postgres", "host": "ssh",
	})
	// The server's certificate is not the one in the policy until broken is cleared.
	var broken atomic.Bool
	config, trust := w.serverTLS(t, "bank")
	stranger := &tls.Config{Certificates: []tls.Certificate{NewServerCert(t, Dir(t)).Pair}}
	listener := Must(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
			if broken.Load() {
				return stranger, nil
			}
			return config, nil
		},
	}))(t)
	defer listener.Close()
	go func() { _ = http.Serve(listener, http.HandlerFunc(echo)) }()
	w.locate(t, "bank", listener.Addr().String(), trust)
	closed, _ := Address(t)
	w.locate(t, "db", closed, "")
	w.sshd(t, "host")
	s := w.sidecar(t)

	Contains(t, s.get(t, "http://bank/"), "APPROVAL_PENDING")
	approver.approveWaiting(t)
	broken.Store(true)
	Contains(t, s.get(t, "http://bank/"), "SERVER_UNTRUSTED")
	broken.Store(false)
	Contains(t, s.get(t, "http://bank/"), "status 200")

	Contains(t, s.output(psql), "APPROVAL_PENDING")
	approver.approveWaiting(t)
	for range 2 {
		Contains(t, s.output(psql), "SERVER_UNREACHABLE")
	}

	Contains(t, s.output("ssh host true"), "Permission denied")
	approver.approveWaiting(t)
	Contains(t, s.output("ssh somebody-else@host true"), "Permission denied")
	Eventually(t, "the login", func() error {
		_, err := Run(s.sh("ssh host true"))
		return err
	})
	Equal(t, "SSH certificates", w.issued(t, "host"), 1)
}

// A lossyIssuer passes each Issue on to the CA and, while lose is set, reports an outage in place of the reply.
type lossyIssuer struct {
	pb.MayflyServiceClient

	lose atomic.Bool
}

func (l *lossyIssuer) Issue(
	ctx context.Context, req *pb.IssueRequest, options ...grpc.CallOption,
) (*pb.IssueResponse, error) {
	reply, err := l.MayflyServiceClient.Issue(ctx, req, options...)
	if l.lose.Load() {
		return nil, ca.Errorf(ca.Unreachable, "the reply was lost")
	}
	return reply, err
}

func TestTheBrokerCollectsAnApprovedCredentialWhoseReplyWasLost(t *testing.T) {
	t.Parallel()
	w, approver := confirmedWorld(t, map[string]string{"host": "ssh"})
	w.sshd(t, "host")
	bot, _ := w.agent(t, "bot")
	c := bot.client(t)
	issuer := &lossyIssuer{MayflyServiceClient: c.API}
	c.API = issuer
	b := Must(broker.Open(t.Context(), c, slog.New(slog.DiscardHandler)))(t)
	login := func() error {
		return b.WithSSH(t.Context(), "host", "", broker.Request{}, func(*ssh.Client) error { return nil })
	}
	FailsWith(t, login(), ca.ApprovalPending)
	approver.approveWaiting(t)
	issuer.lose.Store(true)
	FailsWith(t, login(), ca.Unreachable)
	Equal(t, "certificates in the ledger", w.issued(t, "host"), 1)

	issuer.lose.Store(false)
	var err error
	Eventually(t, "an answer from the CA", func() error {
		if err = login(); ca.ReasonOf(err) == ca.Unreachable {
			return err
		}
		return nil
	})
	Check(t, err)
	FailsWith(t, login(), ca.ApprovalPending)
	Equal(t, "certificates in the end", w.issued(t, "host"), 1)
}

func TestTheApproverIsToldWhatOnceGives(t *testing.T) {
	t.Parallel()
	w, approver := confirmedWorld(t, map[string]string{"bank": "jwt, audience: a"})
	bot, _ := w.agent(t, "bot")
	ask := func(status int) { bot.run(t, "issue", "bank", "--out", Dir(t)).exits(t, status) }
	const warning = "any number of times until it expires"
	ask(4)
	approver.run(t, "approvals").exits(t, 0, warning)
	console, _ := approver.console(t)
	visit(t, console+"approvals", "").shows(t, http.StatusOK, warning)
	approver.approveWaiting(t).exits(t, 0, warning)
	ask(0)
	ask(4)
	if said := approver.approveWaiting(t, "--for", "5m").stdout; strings.Contains(said, warning) {
		t.Errorf("an approval for a period is described as a single one: %s", said)
	}
}
