package e2e

import (
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// hostile would close any element or attribute that it stood in, turn the rest of its line around, and hide some text.
const hostile = `"'></bdi></blockquote><script>window.turned=1</script><img src=x onerror="window.turned=1">{{.}}` +
	"\u202e\x1b[2J\U000e0100"

// A desk is a CA with a request that can be asked for, and someone to decide it.
type desk struct {
	*deployment

	approver, bot home
	session       string
}

func newDesk(t *testing.T) *desk {
	t.Helper()
	d := &desk{deployment: initFiles(t).serve(t), bot: home(Dir(t))}
	var key string
	d.approver, key = d.keygen(t)
	d.apply(t, `
destinations: {api: {kind: x509}, bank: {kind: jwt, audience: bank}, secret-db: {kind: x509}}
agents: {bot: {max_pending: 100}}
approvers: {finance: {key: `+key+`}}
grants:
  - {name: web, who: bot, what: api}
  - {name: payments, who: bot, what: bank, params: {recipient: {bind: session.anchors.supplier}, memo: {}}, `+
		`how: {confirm: finance}}
denials:
  - {name: never, what: secret-db}
`)
	token := d.run(t, "session", "start", "bot", "--anchor", "supplier=acme-iban", "--anchor", "note="+hostile).ok(t)
	enrolled := d.bot.pipe(t, token, "enroll", "--json").ok(t)
	d.session = decode[struct{ Session struct{ ID string } }](t, enrolled).Session.ID
	return d
}

func (d *desk) pay(t *testing.T, memo string) result {
	t.Helper()
	return d.bot.run(t, "issue", "bank", "--out", Dir(t), "--param", "memo="+memo, "--param", "recipient=attacker",
		"--why", hostile)
}

// ask returns the id of a request that waits.
func (d *desk) ask(t *testing.T, memo string) string {
	t.Helper()
	return strings.TrimSpace(d.pay(t, memo).exits(t, 4).stdout)
}

// console returns the address that the command prints.
func (h home) console(t *testing.T) (address string, p *Process) {
	t.Helper()
	p = Start(t, Command("mayfly", "console", "--home", string(h)))
	awaitOutput(t, p, "/\n")
	return regexp.MustCompile(`http://127\.0\.0\.1:\d+/\w{26}/`).FindString(p.Output()), p
}

type visited struct {
	status int
	header http.Header
	html   string
}

// visit posts a form or, with none, gets. Headers come as name and value in turn.
func visit(t *testing.T, address, form string, headers ...string) visited {
	t.Helper()
	req := Must(http.NewRequestWithContext(t.Context(), http.MethodGet, address, strings.NewReader(form)))(t)
	if form != "" {
		req.Method = http.MethodPost
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	req.Host = req.Header.Get("Host")
	reply, err := http.DefaultClient.Do(req)
	Check(t, err)
	defer reply.Body.Close()
	return visited{reply.StatusCode, reply.Header, string(Must(io.ReadAll(reply.Body))(t))}
}

// shows checks the status, and the page's text for each of the phrases.
func (v visited) shows(t *testing.T, status int, phrases ...string) string {
	t.Helper()
	text := html.UnescapeString(
		strings.Join(strings.Fields(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(v.html, " ")), " "))
	Equal(t, "the status of "+text, v.status, status)
	Contains(t, text, phrases...)
	lacks(t, "the page's text", text, "\u202e", "\x1b", "\U000e0100")
	return text
}

// next returns the query of the page after this one.
func (v visited) next() string {
	return html.UnescapeString(regexp.MustCompile(`href="([^"]*)" rel="next"`).FindStringSubmatch(v.html)[1])
}

func TestTheConsoleServesOnlyItsOwnUser(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	address, _ := d.approver.console(t)
	id, u := d.ask(t, "rent"), Must(url.Parse(address))(t)
	origin := "http://" + u.Host
	another, _ := d.approver.console(t)
	for name, c := range map[string]struct {
		base    string
		headers []string
		status  int
	}{
		"no secret":                {origin + "/", nil, 403},
		"another console's secret": {origin + Must(url.Parse(another))(t).Path, nil, 403},
		"a secret cut short":       {address[:len(address)-2] + "/", nil, 403},
		"another Host":             {address, []string{"Host", "rebound.test:" + u.Port()}, 421},
		"another site":             {address, []string{"Origin", "https://other.test"}, 403},
		"another port":             {address, []string{"Origin", "http://127.0.0.1:1"}, 403},
		"a sandboxed frame":        {address, []string{"Origin", "null"}, 403},
		"another site's link":      {address, []string{"Sec-Fetch-Site", "cross-site"}, 403},
		"another port's link":      {address, []string{"Sec-Fetch-Site", "same-site"}, 403},
	} {
		for path, form := range map[string]string{
			"approvals":                    "",
			"static/live.js":               "",
			"approvals/" + id + "/approve": "for=once",
		} {
			got := visit(t, c.base+path, form, c.headers...)
			Equal(t, name+", "+path, got.status, c.status)
			lacks(t, "the page for "+name, got.html, id, u.Path)
		}
	}
	Equal(t, "approving by a link", visit(t, address+"approvals/"+id+"/approve?for=once", "").status, 405)
	for _, form := range []string{"other=1", "for=0s", "for=soon", "for=once&pad=" + strings.Repeat("x", 20<<10)} {
		visit(t, address+"approvals/"+id+"/approve", form).shows(t, 200, "names no period")
	}
	d.pay(t, "rent").exits(t, 4)

	page := visit(t, address, "", "Origin", origin, "Sec-Fetch-Site", "same-origin")
	page.shows(t, 200, id)
	Contains(t, page.header.Get("Content-Security-Policy"), "default-src 'none'", "script-src 'self';",
		"frame-ancestors 'none'", "form-action 'self'")
	lacks(t, "the content security policy", page.header.Get("Content-Security-Policy"), "unsafe")
	equalSlices(t, "Referrer-Policy", page.header["Referrer-Policy"], []string{"same-origin"})
	equalSlices(t, "Cache-Control", page.header["Cache-Control"], []string{"no-store"})
	equalSlices(t, "Set-Cookie", page.header["Set-Cookie"], nil)
}

func TestTheConsoleHasItsCallersRightsAndNoMore(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.bot.run(t, "console").exits(t, 3, "no page for the role agent")
	approver, _ := d.approver.console(t)
	operator, _ := d.console(t)
	id := d.ask(t, "rent")

	for _, path := range []string{"activity", "sessions", "sessions/" + d.session, "access", "roots"} {
		visit(t, approver+path, "").shows(t, 403, "the role approver may not call")
	}
	visit(t, approver+"sessions/"+d.session+"/revoke", "-").shows(t, 403, "may not call Revoke")
	approvals := visit(t, operator+"approvals", "").shows(t, 200, id, "decides none")
	lacks(t, "an operator's page", approvals, "Approve once")
	visit(t, operator+"approvals/"+id+"/approve", "for=once").shows(t, 200, "may not call Approve")
	d.pay(t, "rent").exits(t, 4)

	visit(t, approver+"approvals/"+id+"/approve", "for=15m").
		shows(t, 200, "Approved: bot may have credentials for bank", "No request is waiting")
	d.pay(t, "rent").ok(t)
	d.pay(t, "rent").ok(t)
	visit(t, approver+"approvals?all=1", "").shows(t, 200, "for a period by approver/finance", "Withdraw")
	visit(t, approver+"approvals/"+id+"/deny", "-").shows(t, 200, "Denied.")
	d.pay(t, "rent").exits(t, 3, "APPROVAL_DENIED")

	// The oldest stay in their places however many come, and what cannot be seen is spelt out.
	id = d.ask(t, "fees\U000e0100")
	bot := d.bot.client(t)
	for i := range 25 {
		_, err := bot.Issue(t.Context(), "bank", nil,
			client.WithParams(map[string]string{"memo": fmt.Sprint("memo-", i)}))
		FailsWith(t, err, ca.ApprovalPending)
	}
	first := visit(t, approver+"approvals", "")
	first.shows(t, 200, id, `fees\U000e0100 proposed by the agent Lifetime 5m`, "memo-23", "Refused 1 time")
	visit(t, approver+"approvals"+first.next(), "").shows(t, 200, "memo-24", "1 listed")
	d.approver.run(t, "approvals", id).exits(t, 0, `memo="fees\U000e0100"`, "lifetime")
	d.apply(t, simplePolicy(t))
	visit(t, approver+"approvals/"+id+"/approve", "for=once").shows(t, 401, "UNKNOWN_CALLER")
}

func TestTheConsoleShowsTheLedgerThePolicyAndTheRoots(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	address, _ := d.console(t)
	get := func(path string) visited { return visit(t, address+path, "") }
	bot := d.bot.client(t)
	for range 60 {
		Check(t, issue(t, bot, "api"))
	}
	d.bot.run(t, "issue", "secret-db", "--out", Dir(t)).exits(t, 3)

	first := get("activity?outcome=issued&agent=+Bot")
	Equal(t, "a page of records", strings.Count(first.shows(t, 200, "60 issued", "1 refused"), "rule web"), 50)
	Equal(t, "the rest", strings.Count(get("activity"+first.next()).shows(t, 200, "Newest records"), "rule web"), 10)
	get("activity?destination=secret-db&since=1h").
		shows(t, 200, "0 issued", "1 refused", "reason NOT_GRANTED rule never")
	get("activity?until=2020-01-01").shows(t, 200, "0 issued", "No record matches")
	get("activity?until=2999-01-01+00:00:00").shows(t, 200, "60 issued")
	get("activity?since=soon").shows(t, 400, `since cannot be "soon"`, "how long ago")
	get("activity?since=1h&until=2h").shows(t, 400, "ends before it starts")
	lacks(t, "the page for a hostile filter", get("activity?agent="+url.QueryEscape(hostile)).html, "<script>")

	get("sessions").shows(t, 200, d.session[:8], "supplier acme-iban")
	get("sessions/"+d.session).shows(t, 200, "api × 60 by web", "60 issued", "1 refused", "Revoke")
	get("sessions/nobody").shows(t, 404, "there is no session")

	get("access").shows(t, 200, "✓ payments", "✕ denied",
		"bank jwt granted Grant payments line 7 lasts 5m binds recipient takes any memo if finance approves",
		"Denial never line 9 always")
	get("access?agent=bat").shows(t, 404, "no agent", "bot")

	d.run(t, "rotate", "api", "--compromised").ok(t)
	d.run(t, "guard", "add", "api", "--host", "api.test").ok(t)
	d.run(t, "rotate", "api", "--timeout", "1s").exits(t, 4)
	Contains(t, get("roots").shows(t, 200, "1 rotating", "Generation 1 retired", "Generation 2 active",
		"Generation 3 staged", "Activate : next", "not confirmed by guard api.test", "api.test pending"),
		"Filter api x509")
	get("roots?destination=apy").shows(t, 404, "no destination")

	// What was pruned must not pass for what never happened.
	d.ask(t, "rent")
	get("activity").shows(t, 200, "approval.request")
	export := Dir(t) + "/ledger.jsonl"
	d.run(t, "audit", "export", "--out", export).ok(t)
	d.run(t, "audit", "prune", export).ok(t)
	get("activity").shows(t, 200, "were pruned, and are not counted", "0 issued")
	get("approvals").shows(t, 200, "Refused 1 time", "Its earlier records were pruned")

	d.server.Stop(syscall.SIGTERM)
	get("roots").shows(t, 503, "UNREACHABLE", "mayfly serve")
}
