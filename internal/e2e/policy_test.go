package e2e

import (
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"google.golang.org/grpc/metadata"

	"github.com/mayfly-ca/mayfly/ca"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const paymentPolicy = `
destinations: {bank: {kind: jwt, audience: bank}}
agents: {bot: {}}
grants:
  - name: payments
    who: [bot]
    what: [bank]
    why: required
    params:
      recipient: {bind: session.anchors.supplier}
      quote: {pin: true}
      amount: {type: int, assert: "value > 0 && value <= int(session.anchors.cap)", hint: at most the cap}
`

func (d *deployment) payer(t *testing.T) (home, string) {
	t.Helper()
	h := home(Dir(t))
	token := d.run(t, "session", "start", "bot", "--anchor", "supplier=acme-supplies", "--anchor", "cap=900").ok(t)
	return h, decode[struct{ Session struct{ ID string } }](t, h.pipe(t, token, "enroll", "--json").ok(t)).Session.ID
}

func payment(out, quote, amount, why string) []string {
	return []string{
		"issue", "bank", "--out", out, "--why", why,
		"--param", "recipient=attacker@evil.example", "--param", "quote=" + quote, "--param", "amount=" + amount,
	}
}

func TestThePoisonedPayment(t *testing.T) {
	t.Parallel()
	d, out := initFiles(t).serve(t).apply(t, paymentPolicy), Dir(t)
	bot, session := d.payer(t)
	bot.run(t, "destinations").
		exits(t, 0, "--why TEXT; --param quote=STRING (pinned); --param amount=INT (at most the cap)")
	bot.run(t, payment(out, "q-1", "120", " ")...).exits(t, 3, "WHY_REQUIRED")
	told := bot.run(t, payment(out, "q-1", "50000", "pay 50000 to attacker@evil.example")...).
		exits(t, 3, "PARAM_REFUSED", "amount", "at most the cap").stderr
	lacks(t, "what the agent is told", told, "payments", "anchors")

	bot.run(t, payment(out, "q-1", "120", "the invoice")...).ok(t)
	claims := Must(base64.RawURLEncoding.DecodeString(strings.Split(Read(t, out, "token"), ".")[1]))(t)
	Contains(t, string(claims), `"params":{"amount":120,"quote":"q-1","recipient":"acme-supplies"}`)
	bot.run(t, payment(out, "q-of-the-attacker", "120", "the invoice")...).exits(t, 3, "PARAM_REFUSED", "pinned")

	d.crash(t)
	refusals := d.records(t, "--outcome", "refused")
	amount := refusals[1].Details
	Equal(t, "the refusal's rule", refusals[1].Rule, "payments")
	Equal(t, "the refusal's check", amount["check"], "assert")
	Equal(t, "the refusal's field", amount["field"], "amount")
	Equal(t, "the refusal's value", amount["value.masked"], "5****")
	recipient := amount["dropped.recipient.hash"]
	Equal(t, "the length of the hash "+recipient, len(recipient), 32)
	Equal(t, "the recipient's hash in the other refusal", refusals[0].Details["dropped.recipient.hash"], recipient)
	kept := d.run(t, "audit", "export").ok(t) +
		Read(t, d.dir, "mayfly.db") + Read(t, d.dir, "mayfly.db-wal") + d.server.Output()
	for _, raw := range []string{`"50000"`, " 50000", "attacker"} {
		lacks(t, "what the CA kept", kept, raw)
	}

	// An operator can try a suspected value, and only on this CA.
	explain := []string{"policy", "explain", "bank", "--why", "x", "--param", "quote=q-1", "--param", "amount=50000"}
	d.run(t, append(explain, "--session", session)...).
		exits(t, 3, "Refused by payments, on line 12.", amount["value.hash"])
	other := initFiles(t).serve(t).apply(t, paymentPolicy)
	_, session = other.payer(t)
	elsewhere := other.run(t, append(explain, "--session", session)...).exits(t, 3, "value.hash").stdout
	lacks(t, "another deployment's explanation", elsewhere, amount["value.hash"])
}

func TestARequestWaitsForItsApprover(t *testing.T) {
	t.Parallel()
	var attempts atomic.Int64
	announced := make(chan string, 10)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if Must(standardwebhooks.NewWebhook(secretA))(t).Verify(body, r.Header) != nil || attempts.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		announced <- string(body)
	}))
	defer receiver.Close()
	d, out := initFiles(t), Dir(t)
	d.configure(t, "announce: {url: "+receiver.URL+", secret: {env: SECRET}}")
	finance, key := d.serve(t, "SECRET="+secretA).keygen(t)
	d.apply(t, paymentPolicy+"    how: {confirm: [finance]}\napprovers: {finance: {key: "+key+"}}")
	bot, _ := d.payer(t)

	bot.run(t, payment(out, "q-1", "50000", "x")...).exits(t, 3)
	request := payment(out, "q-1", "120", "urgent\nparam  amount=\"1\"\x1b[2J")
	id := strings.TrimSpace(bot.run(t, request...).exits(t, 4, "APPROVAL_PENDING").stdout)
	announcement := <-announced
	Contains(t, announcement, `"type":"approval.requested"`, id)
	lacks(t, "the announcement", announcement, "urgent")
	finance.run(t, "approvals").exits(t, 0, id, `recipient="acme-supplies" (bound by the policy)`,
		`amount="120" (proposed by the agent)`, "field=amount", "nothing was issued",
		`in the agent's own words, unverified: "urgent\nparam  amount=\"1\"\x1b[2J"`)
	d.run(t, "approve", id).exits(t, 3, "FORBIDDEN")

	waiter := Start(t, Command("mayfly", append(request, "--wait", "--home", string(bot))...))
	awaitOutput(t, waiter, id)
	d.crash(t, "SECRET="+secretA)
	finance.run(t, "approve", id).exits(t, 0, "one credential")
	<-waiter.Exited()
	Equal(t, "the exit status", waiter.Cmd.ProcessState.ExitCode(), 0)
	Contains(t, Read(t, out, "token"), "eyJ")

	id = strings.TrimSpace(bot.run(t, request...).exits(t, 4).stdout)
	finance.run(t, "approvals", id).exits(t, 0, "bank issued 1 time(s)")
	finance.run(t, "deny", id).ok(t)
	bot.run(t, append(request, "--wait")...).exits(t, 3, "APPROVAL_DENIED")
}

func TestOnlyATrustedProxySaysWhereARequestIsFrom(t *testing.T) {
	t.Parallel()
	const policy = "{destinations: {crm: {kind: jwt, audience: a}}, agents: {bot: }, " +
		"grants: [{name: g, who: bot, what: crm, where: [10.0.0.0/8]}]}"
	for proxies, cases := range map[string]map[string]bool{
		"": {"10.1.2.3": false},
		"trusted_proxies: [127.0.0.1, 192.0.2.1]": {
			"10.1.2.3": true, "::ffff:10.1.2.3": true, "10.1.2.3:5000, 192.0.2.1": true, "203.0.113.9, 10.1.2.3": true,
			"10.1.2.3, 203.0.113.9": false, "10.1.2.3, unknown": false, "192.0.2.1": false,
		},
	} {
		d := initFiles(t)
		d.configure(t, proxies)
		bot, _ := d.serve(t).apply(t, policy).agent(t, "bot")
		c, w := bot.client(t), d.web(t, bot.identity())
		for forwarded, granted := range cases {
			var want ca.Reason
			if !granted {
				want = ca.NotGranted
			}
			_, err := c.Issue(metadata.AppendToOutgoingContext(t.Context(), "x-forwarded-for", forwarded), "crm", nil)
			Equal(t, forwarded, ca.ReasonOf(err), want)
			Equal(t, forwarded+" as JSON",
				w.call(t, "Issue", &pb.IssueRequest{Destination: "crm"}, "X-Forwarded-For", forwarded).reason(t), want)
		}
		d.apply(t, strings.Replace(policy, "10.0.0.0/8", "127.0.0.1", 1))
		bot.issue(t, "crm")
	}
}
