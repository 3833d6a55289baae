package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// configuration writes a destination's roots into dir, and returns what `trust --for` prints.
func (d *deployment) configuration(t *testing.T, destination, server, dir string) string {
	t.Helper()
	roots := Write(t, dir, destination+".roots", d.run(t, "trust", destination).ok(t))
	return d.run(t, "trust", destination, "--for", server, "--roots-file", roots).ok(t)
}

// A browser makes HTTPS requests with one certificate, and resumes sessions where it can.
type browser struct {
	*http.Client

	address string
}

func newBrowser(
	t *testing.T, address string, roots *x509.CertPool, certDir string, adjust ...func(*http.Transport),
) browser {
	t.Helper()
	pair := Must(tls.LoadX509KeyPair(filepath.Join(certDir, "cert.pem"), filepath.Join(certDir, "key.pem")))(t)
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{
		RootCAs: roots, ClientSessionCache: tls.NewLRUClientSessionCache(1),
		// Whichever CAs the server names: the test is of the server's refusal.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil },
	}}
	for _, f := range adjust {
		f(transport)
	}
	t.Cleanup(transport.CloseIdleConnections)
	return browser{&http.Client{Transport: transport, Timeout: Patience}, address}
}

func keepAlive(t *http.Transport) { t.DisableKeepAlives = false }

func (b browser) get(t *testing.T) (resumed bool, err error) {
	t.Helper()
	req := Must(http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+b.address+"/", nil))(t)
	if transport, ok := b.Transport.(*http.Transport); ok {
		req.Host = transport.TLSClientConfig.ServerName
	}
	resp, err := b.Do(req)
	if err != nil {
		return false, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && string(body) != "ok" {
		err = fmt.Errorf("%s: %.200s", resp.Status, body)
	}
	return resp.TLS.DidResume, err
}

func (b browser) try(t *testing.T) error {
	t.Helper()
	_, err := b.get(t)
	return err
}

func refused(t *testing.T, what string, err error) {
	t.Helper()
	if err == nil {
		t.Fatalf("%s was admitted", what)
	}
}

// A door is a running server. It returns a way to log in with the certificate in a folder.
type door func(certDir string) (login func() error)

func webDoor(t *testing.T, address string, roots *x509.CertPool) door {
	t.Helper()
	return func(certDir string) func() error {
		b := newBrowser(t, address, roots, certDir)
		return func() error { return b.try(t) }
	}
}

func startPostgres(t *testing.T, p *Postgres, configuration string) door {
	t.Helper()
	conf, hba, found := strings.Cut(configuration, "## pg_hba.conf")
	if !found {
		t.Fatalf("no pg_hba.conf in:\n%s", configuration)
	}
	p.Start(t, conf, "#"+hba, "bot")
	return func(certDir string) func() error {
		return func() error {
			out, err := p.WhoAmI(t, "bot", certDir)
			if err == nil && out != "bot\n" {
				err = fmt.Errorf("logged in as %q", out)
			}
			return err
		}
	}
}

func sshDoor(t *testing.T, s *SSHD) door {
	t.Helper()
	return func(certDir string) func() error {
		return func() error {
			out, err := Run(s.Client(t, filepath.Join(certDir, "id"), "echo in"))
			if err == nil && !strings.HasSuffix(out, "in\n") {
				err = fmt.Errorf("the command said %q", out)
			}
			return err
		}
	}
}

// The main job: stock servers, set up by `trust --for`, with roots in Vault.
func TestStockServersAdmitOnlyTheirOwnUnexpiredCertificates(t *testing.T) {
	t.Parallel()
	d := initVault(t, StartVault(t, true), nil).serve(t).apply(t, `
destinations:
  api: {kind: x509}
  api2: {kind: x509}
  edge: {kind: x509, direct: true}
  host: {kind: ssh}
  host2: {kind: ssh}
agents: {bot: {}}
grants:
  - {name: web, who: [bot], what: [api, api2, edge]}
  - {name: shell, who: [bot], what: [host, host2], how: {login: `+Login(t)+`}}
`)
	agent, _ := d.agent(t, "bot")
	nginx := func(t *testing.T, destination string) door {
		t.Helper()
		w := StartNginx(t, "", d.configuration(t, destination, "nginx", Dir(t)))
		return webDoor(t, w.Address, w.Roots)
	}

	for _, c := range []struct {
		name, own, other string
		start            func(t *testing.T, destination string) door
	}{
		{"nginx", "api", "api2", nginx},
		{"nginx, direct", "edge", "api", nginx},
		{"haproxy", "api", "api2", func(t *testing.T, destination string) door {
			t.Helper()
			w := StartHAProxy(t, d.configuration(t, destination, "haproxy", Dir(t)))
			return webDoor(t, w.Address, w.Roots)
		}},
		{"postgres", "api", "api2", func(t *testing.T, destination string) door {
			t.Helper()
			p := NewPostgres(t)
			return startPostgres(t, p, d.configuration(t, destination, "postgres", p.Dir))
		}},
		{"go", "api", "api2", func(t *testing.T, destination string) door {
			t.Helper()
			s := httptest.NewUnstartedServer(
				http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok") }))
			cert := NewServerCert(t, Dir(t))
			s.Config.ErrorLog = log.New(io.Discard, "", 0)
			s.TLS = &tls.Config{
				Certificates: []tls.Certificate{cert.Pair},
				ClientAuth:   tls.RequireAndVerifyClientCert,
				ClientCAs:    Pool(t, d.run(t, "trust", destination).ok(t)),
			}
			s.StartTLS()
			t.Cleanup(s.Close)
			return webDoor(t, s.Listener.Addr().String(), cert.Roots)
		}},
		{"sshd", "host", "host2", func(t *testing.T, destination string) door {
			t.Helper()
			return sshDoor(t, StartSSHD(t, NewHostKey(t, Dir(t)), d.configuration(t, destination, "sshd", Dir(t))))
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			door := c.start(t, c.own)
			shortDir := agent.issue(t, c.own, "--ttl", "10s")
			short := door(shortDir)
			Check(t, short())
			refused(t, "another destination's certificate", door(agent.issue(t, c.other))())
			outlive(expiryOf(t, shortDir))
			refused(t, "an expired certificate", short())
			Check(t, door(agent.issue(t, c.own))())
		})
	}
}

func TestAnExpiredCertificateCannotResumeASession(t *testing.T) {
	t.Parallel()
	d := initVault(t, StartVault(t, false), nil).serve(t).apply(t, simplePolicy(t))
	agent, _ := d.agent(t, "bot")
	dir := Dir(t)
	ours, cache := d.configuration(t, "api", "nginx", dir), "ssl_session_cache shared:test:1m;"
	stock := StartNginx(t, cache, "ssl_verify_client on;\nssl_client_certificate "+filepath.Join(dir, "api.roots")+";")
	servers := map[string]*Web{
		"nginx": StartNginx(t, cache, ours),
		"nginx, not as the default server": StartNginx(t, "", "server_name other.test;",
			"server_name api.test;\n"+ours),
		"nginx, behind a default server's cache": StartNginx(t, cache, "server_name other.test;",
			"server_name api.test;\n"+ours),
		"haproxy": StartHAProxy(t, d.configuration(t, "api", "haproxy", dir)),
	}

	cert := agent.issue(t, "api", "--ttl", "10s")
	browsers := map[string]browser{
		"haproxy, kept alive": newBrowser(t, servers["haproxy"].Address, servers["haproxy"].Roots, cert, keepAlive),
	}
	for name, w := range servers {
		for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			browsers[name+", "+tls.VersionName(version)] = newBrowser(t, w.Address, w.Roots, cert,
				func(t *http.Transport) {
					t.TLSClientConfig.MaxVersion, t.TLSClientConfig.ServerName = version, "api.test"
				})
		}
	}
	control := newBrowser(t, stock.Address, stock.Roots, cert)
	Check(t, control.try(t))
	for range 2 { // The second time resumes, if the server lets it.
		for name, b := range browsers {
			// A cache that is not ours to turn off must fail closed, and say so.
			if err := b.try(t); err != nil && strings.Contains(name, "cache") {
				Contains(t, err.Error(), "set ssl_session_cache off")
			} else if err != nil {
				t.Errorf("%s refused a valid certificate: %v", name, err)
			}
		}
	}

	outlive(expiryOf(t, cert))
	if resumed, err := control.get(t); !resumed || err != nil {
		t.Fatalf("nginx with no more than the root did not resume (%v), so this test shows nothing", err)
	}
	for name, b := range browsers {
		refused(t, name+": an expired certificate", b.try(t))
	}
}

func TestNginxEndsAConnectionThatIsKeptBusy(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, simplePolicy(t))
	agent, _ := d.agent(t, "bot")
	w := StartNginx(t, "", d.configuration(t, "api", "nginx", Dir(t)))
	b := newBrowser(t, w.Address, w.Roots, agent.issue(t, "api", "--ttl", "10s"), keepAlive)
	Check(t, b.try(t))
	for opened := time.Now(); b.try(t) == nil; time.Sleep(500 * time.Millisecond) {
		// The printed configuration closes the connection after 30 seconds, where nginx's default is an hour.
		if open := time.Since(opened); open > hangLimit {
			t.Fatalf("the connection is still open after %s", open)
		}
	}
}

func TestSSHDEnforcesTheGrant(t *testing.T) {
	t.Parallel()
	login := Login(t)
	d := initFiles(t).serve(t).apply(t, `
destinations: {host: {kind: ssh}}
agents: {plain: {}, pty: {}, forced: {}, near: {}, far: {}, stranger: {}}
grants:
  - {name: plain, who: [plain], what: [host], how: {login: `+login+`}}
  - {name: pty, who: [pty], what: [host], how: {login: `+login+`, extensions: [permit-pty]}}
  - {name: forced, who: [forced], what: [host], how: {login: `+login+`, command: "echo only this"}}
  - {name: near, who: [near], what: [host], how: {login: `+login+`, source_address: [127.0.0.0/8, "::1"]}}
  - {name: far, who: [far], what: [host], how: {login: `+login+`, source_address: [192.0.2.7]}}
  - {name: stranger, who: [stranger], what: [host], how: {login: someone-else}}
`)
	s := StartSSHD(t, NewHostKey(t, Dir(t)), d.configuration(t, "host", "sshd", Dir(t)))
	try := func(agent, command string, options ...string) string {
		h, _ := d.agent(t, agent)
		out, _ := Run(s.Client(t, filepath.Join(h.issue(t, "host"), "id"), command, options...))
		return out
	}
	Contains(t, try("plain", "tty", "-tt"), "PTY allocation request failed")
	Contains(t, try("plain", "", "-W", s.Address), "administratively prohibited")
	Contains(t, try("pty", "tty", "-tt"), "/dev/")
	Contains(t, try("forced", "echo mine"), "only this")
	Contains(t, try("near", "echo $((6*7))"), "42")
	Contains(t, try("far", "true"), "Permission denied")
	Contains(t, try("stranger", "true"), "Permission denied")

	// What sshd logs leads to the ledger.
	issued := d.records(t, "--agent", "forced", "--outcome", "issued")[0]
	Contains(t, s.Output(),
		fmt.Sprintf("ID agent=forced session=%s destination=host (serial %s)", issued.Session, issued.Serial))
}

func TestTheGoClientLogsInOverSeveralLifetimes(t *testing.T) {
	t.Parallel()
	policy := replaced(t, simplePolicy(t), "name: web, ", "name: web, how: {ttl: 10s}, ")
	policy = replaced(t, policy, "how: {login", "how: {ttl: 10s, login")
	d := initVault(t, StartVault(t, false), nil).serve(t).apply(t, policy)
	agent, _ := d.agent(t, "bot")
	c := agent.client(t)
	w := StartNginx(t, "", d.configuration(t, "api", "nginx", Dir(t)))
	s := StartSSHD(t, NewHostKey(t, Dir(t)), d.configuration(t, "host", "sshd", Dir(t)))

	config := c.TLSConfig("api")
	config.RootCAs = w.Roots
	web := browser{
		&http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}, w.Address,
	}
	signer := Must(c.SSHSigner("host"))(t)
	dial := func(auth ssh.AuthMethod) error {
		conn, err := ssh.Dial("tcp", s.Address, &ssh.ClientConfig{
			User: Login(t), Auth: []ssh.AuthMethod{auth}, HostKeyCallback: ssh.FixedHostKey(s.HostKey),
		})
		if err != nil {
			return err
		}
		return conn.Close()
	}
	if n := len(d.records(t, "--outcome", "issued")); n != 0 {
		t.Fatalf("%d certificates were fetched before their first use", n)
	}
	logIn := func() {
		Check(t, web.try(t))
		Check(t, dial(ssh.PublicKeys(signer)))
	}
	// The logins go on until a certificate has expired, and then until the one in use at that time has expired too.
	began := time.Now()
	logIn()
	for range 2 {
		end := d.lastIssued(t, "host").ExpiresAt.Add(expiryMargin)
		for ; time.Now().Before(end); time.Sleep(400 * time.Millisecond) {
			logIn()
		}
	}
	for _, destination := range []string{"api", "host"} {
		n := len(d.records(t, "--outcome", "issued", "--destination", destination))
		atLeast(t, "certificates for "+destination, n, 3)
		// A renewal comes about every 4 to 7 seconds, and not with every login.
		atMost(t, "certificates for "+destination, n, 2+int(time.Since(began)/(4*time.Second)))
	}

	// A refusal reaches the program with its reason.
	FailsWith(t, dial(Must(c.SSHSigner("secret-db"))(t).Auth()), "NOT_GRANTED")
	FailsWith(t, dial(Must(c.SSHSigner("api"))(t).Auth()), "BAD_REQUEST")
	config = c.TLSConfig("secret-db")
	config.RootCAs = w.Roots
	ungranted := browser{&http.Client{Transport: &http.Transport{TLSClientConfig: config}}, w.Address}
	FailsWith(t, ungranted.try(t), "NOT_GRANTED")
}
