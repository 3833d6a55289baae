package e2e

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

const webPolicy = `
agents: {bot: {}}
grants: [{name: g, who: bot, what: [api, crm]}]
denials: [{name: bait, what: bait, tripwire: true}]`

func webWorld(t *testing.T) *world {
	t.Helper()
	return newWorld(t, map[string]string{"api": "x509", "crm": "jwt, audience: a", "bait": "x509"}, webPolicy)
}

func echo(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintln(w, r.Method, r.Host, r.RequestURI, "certificates", len(r.TLS.PeerCertificates), r.Header)
}

func TestTheAddressComesFromThePolicy(t *testing.T) {
	t.Parallel()
	w := webWorld(t)
	api, crm := w.handle(t, "api", echo), w.handle(t, "crm", echo)
	var strays atomic.Int64
	stray := serveOnLoopback(t, &http.Server{
		Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) { strays.Add(1) }),
	})
	s := w.sidecar(t)

	got := s.get(t, "http://API/a%2Fb?x=1;y", "Authorization: mine", "Mayfly-Why: secret-plan",
		"X-Forwarded-For: 10.9.9.9")
	Contains(t, got, "status 200", "GET "+api+" /a%2Fb?x=1;y certificates 2", "Authorization:[mine]")
	lacks(t, "what the server got", got, "secret-plan", "10.9.9.9")
	Contains(t, s.get(t, "http://"+crm+"/", "Authorization: mine", "Connection: Authorization"), "certificates 0",
		"Authorization:[Bearer eyJ")
	for url, want := range map[string]string{
		"http://" + stray + "/": "no port", "http://api:81/": "no port", "http://127.0.0.1/": "both api and crm",
		"http://api.test/": "mayfly.broker/destinations", "http://nothing/": "NOT_GRANTED",
	} {
		Contains(t, s.get(t, url), "status 403", want)
	}
	conn := s.dial(t, "proxy.sock")
	fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: api\r\nConnection: close\r\n\r\n", stray)
	Contains(t, string(Must(io.ReadAll(conn))(t)), "403 Forbidden", "use http://")
	Contains(t, Must(Run(s.sh("curl -sS -H 'Host: "+stray+"' http://api/")))(t), "GET "+api)
	Equal(t, "requests that strayed", strays.Load(), 0)
	Contains(t, s.get(t, "http://mayfly.broker/destinations"), `"usage":"http://crm/"`)

	// What the broker refuses, the CA hears of.
	Contains(t, s.get(t, "http://bait/"), "status 403", "NOT_GRANTED")
	Equal(t, "what ended the session", w.records(t, "--session", s.session)[0].Details["cause"], "tripwire")
}

func TestNoTokenComesBackOrFollowsARedirect(t *testing.T) {
	t.Parallel()
	w := webWorld(t)
	var token atomic.Value
	w.handle(t, "api", echo)
	w.handle(t, "crm", func(w http.ResponseWriter, r *http.Request) {
		bearer := r.Header.Get("Authorization")
		token.Store(bearer)
		w.Header().Set("X-Echo", bearer)
		switch r.URL.Path {
		case "/away":
			http.Redirect(w, r, "http://api/landed", http.StatusTemporaryRedirect)
		case "/self":
			http.Redirect(w, r, "https://"+r.Host+"/there", http.StatusFound)
		case "/packed":
			w.Header().Set("Content-Encoding", "gzip")
			packer := gzip.NewWriter(w)
			fmt.Fprint(packer, bearer)
			_ = packer.Close()
		case "/early":
			w.WriteHeader(http.StatusEarlyHints)
		case "/ranged":
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(bearer))
		case "/slowly":
			for _, c := range bearer {
				fmt.Fprintf(w, "%c", c)
				w.(http.Flusher).Flush()
			}
		default:
			echo(w, r)
		}
	})
	s := w.sidecar(t)
	for _, path := range []string{"/", "/packed", "/slowly", "/early", "/ranged -r 0-99"} {
		got, bearer := Must(Run(s.sh("curl -isS --compressed http://crm"+path)))(t), token.Load().(string)
		dot := strings.LastIndex(bearer, ".") + 1
		Equal(t, "masked copies in "+got, strings.Count(got, bearer[:dot]+strings.Repeat("x", len(bearer)-dot)), 2)
	}
	landed := Must(Run(s.sh("curl -sSL http://crm/away")))(t)
	Contains(t, landed, "/landed")
	lacks(t, "the redirected request", landed, "Bearer")
	Contains(t, s.get(t, "http://crm/self"), "status 302", "Location:[http://crm/there]")
	for _, refused := range []string{
		s.ask(t, "TRACE", "http://crm/"),
		s.ask(t, "trace", "http://crm/"),
		s.get(t, "http://crm/", "X-HTTP-Method-Override: TRACE"),
	} {
		Contains(t, refused, "status 403", "does not send TRACE")
	}
}

func TestTheProxyPoolsAndStreams(t *testing.T) {
	t.Parallel()
	for _, destination := range []string{"api", "crm"} {
		t.Run(destination, func(t *testing.T) {
			t.Parallel()
			w := webWorld(t)
			var peers sync.Map
			w.handle(t, destination, func(w http.ResponseWriter, r *http.Request) {
				peers.Store(r.RemoteAddr, true)
				control := http.NewResponseController(w)
				if r.Header.Get("Upgrade") != "" {
					conn, buffered, _ := control.Hijack()
					defer conn.Close()
					fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n",
						r.Header.Get("Upgrade"))
					_, _ = io.Copy(conn, buffered)
					return
				}
				// Each line of the body comes back as an event, before the next is sent.
				_ = control.EnableFullDuplex()
				w.Header().Set("Content-Type", "text/event-stream")
				for lines := bufio.NewScanner(r.Body); control.Flush() == nil && lines.Scan(); {
					fmt.Fprintf(w, "data: %s\n", lines.Text())
				}
			})
			s, url := w.sidecar(t), "http://"+destination+"/"
			for range 20 {
				Contains(t, s.get(t, url, "Connection: Upgrade", "Upgrade: h2c"), "status 200")
			}
			connections := 0
			for range peers.Range {
				connections++
			}
			Equal(t, "connections and credentials", [2]int{connections, w.issued(t, destination)}, [2]int{1, 1})

			body, feed := io.Pipe()
			resp, err := s.web.Do(Must(http.NewRequestWithContext(t.Context(), http.MethodPost, url, body))(t))
			Check(t, err)
			defer resp.Body.Close()
			events := bufio.NewReader(resp.Body)

			// As WebSocket clients go about it.
			socket := s.dial(t, "proxy.sock")
			fmt.Fprintf(socket, "CONNECT %s:80 HTTP/1.1\r\nHost: %[1]s:80\r\n\r\nGET / HTTP/1.1\r\nHost: %[1]s\r\n"+
				"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n", destination)
			frames, heads := bufio.NewReader(socket), ""
			for strings.Count(heads, "\r\n\r\n") < 2 {
				heads += Must(frames.ReadString('\n'))(t)
			}
			Contains(t, heads, "200 OK", "101 Switching")
			for _, word := range []string{"one\n", "two\n"} {
				fmt.Fprint(io.MultiWriter(feed, socket), word)
				Equal(t, "an event and a frame", Must(events.ReadString('\n'))(t)+Must(frames.ReadString('\n'))(t),
					"data: "+word+word)
			}

			w.run(t, "session", "end", s.session).ok(t)
			_, err = frames.ReadString('\n')
			Fails(t, err, "EOF")
			_, err = events.ReadString('\n')
			Fails(t, err, "unexpected EOF")
		})
	}
}

func TestTheBrokerSpendsARationOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	w := newWorld(t, map[string]string{"bank": "jwt, audience: a", "rare": "x509"}, "")
	approver, key := w.keygen(t)
	w.rest = `
agents: {bot: {}}
approvers: {finance: {key: ` + key + `}}
grants:
  - {name: pay, who: bot, what: bank, why: required, params: {amount: {type: int, assert: value < 5000}, memo: {}},
     how: {confirm: finance, ttl: 10s}}
  - {name: few, who: bot, what: rare, how: {quota: 2, ttl: 10s}}`
	w.handle(t, "bank", echo)
	w.handle(t, "rare", echo)
	s := w.sidecar(t)
	pay := func(params string) string {
		return s.get(t, "http://bank/", "Mayfly-Why: an invoice", "Mayfly-Params: "+params)
	}
	Contains(t, s.get(t, "http://bank/"), "status 403", "WHY_REQUIRED", "the header Mayfly-Why: TEXT")
	Contains(t, pay("memo=x"), "status 403", "amount", "the header Mayfly-Params")
	Contains(t, pay("amount=50000&memo=x"), "status 403", "PARAM_REFUSED")
	Contains(t, pay("amount=1&amount=2"), "status 400", "each name once")
	pending := pay("amount=1200&memo=a%26b")
	Contains(t, pending, "status 403", "Mayfly-Reason:[APPROVAL_PENDING]")
	approver.run(t, "approve", regexp.MustCompile(`"approval":"(\w+)"`).FindStringSubmatch(pending)[1]).
		exits(t, 0, `memo="a&b"`)

	Contains(t, pay("memo=a%26b&amount=1200"), "status 200")
	Contains(t, s.get(t, "http://bank/", "Mayfly-Params: memo=a%26b&amount=1200"), "WHY_REQUIRED")
	// The credential is used past the point at which one without a quota is renewed, and is then left to expire.
	Contains(t, s.get(t, "http://rare/"), "status 200")
	expiry := w.lastIssued(t, "rare").ExpiresAt
	for ; time.Until(expiry) > 2500*time.Millisecond; time.Sleep(200 * time.Millisecond) {
		Contains(t, s.get(t, "http://rare/"), "status 200")
	}
	outlive(expiry)
	Equal(t, "credentials", [2]int{w.issued(t, "bank"), w.issued(t, "rare")}, [2]int{1, 1})
	Equal(t, "requests for approval", strings.Count(approver.run(t, "approvals").ok(t), "pending"), 0)
	Contains(t, pay("amount=1200&memo=a%26b"), "APPROVAL_PENDING")
	Contains(t, s.get(t, "http://rare/"), "status 200")
}

func TestAChangeOfPolicyReachesWhatTheBrokerHolds(t *testing.T) {
	t.Parallel()
	w := newWorld(t, map[string]string{"api": "x509", "rare": "x509"},
		"agents: {bot: {}}\ngrants: [{name: a, who: bot, what: api, params: {n: {}}}, "+
			"{name: b, who: bot, what: rare, how: {quota: 1}}]")
	w.handle(t, "api", echo)
	rare := w.handle(t, "rare", echo)
	s := w.sidecar(t)
	await := func(url, want string, headers ...string) {
		Eventually(t, want+" from "+url, func() error {
			if got := s.get(t, url, headers...); !strings.Contains(got, want) {
				return errors.New(got)
			}
			return nil
		})
	}
	await("http://api/", "status 200", "Mayfly-Params: n=1")
	await("http://rare/", "status 200")
	w.rest = strings.Replace(w.rest, "{n: {}}", `{n: {assert: "value == '2'"}}`, 1)
	w.locate(t, "rare", rare, "server_ca: "+NewServerCert(t, Dir(t)).CertFile)
	await("http://api/", "PARAM_REFUSED", "Mayfly-Params: n=1")
	await("http://rare/", "SERVER_UNTRUSTED") // Not QUOTA_SPENT: it keeps the certificate, and drops the connection.
}
