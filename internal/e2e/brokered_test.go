package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// A world is a CA with real servers, which are started once their roots exist and then put in the policy.
type world struct {
	*deployment

	destinations map[string]string
	rest         string // of the policy
}

func newWorld(t *testing.T, kinds map[string]string, rest string) *world {
	t.Helper()
	w := &world{deployment: initFiles(t).serve(t), destinations: map[string]string{}, rest: rest}
	for name, kind := range kinds {
		w.destinations[name] = "kind: " + kind
	}
	w.applyAll(t)
	return w
}

func (w *world) applyAll(t *testing.T) {
	t.Helper()
	policy := "destinations:\n"
	for name, fields := range w.destinations {
		policy += "  " + name + ": {" + fields + "}\n"
	}
	w.apply(t, policy+w.rest)
}

// locate says in the policy where a destination's server is, and how to know it.
func (w *world) locate(t *testing.T, destination, address, trust string) {
	t.Helper()
	_, port, _ := net.SplitHostPort(address)
	kind, _, _ := strings.Cut(w.destinations[destination], ", hosts")
	w.destinations[destination] = kind + ", hosts: [127.0.0.1], port: " + port + ", " + trust
	w.applyAll(t)
}

// config returns what `trust --for` prints, with the roots in dir.
func (w *world) config(t *testing.T, destination, server, dir string) string {
	t.Helper()
	roots := Write(t, dir, destination+".roots", w.run(t, "trust", destination).ok(t))
	return w.run(t, "trust", destination, "--for", server, "--roots-file", roots).ok(t)
}

func (w *world) nginx(t *testing.T, destination string) *Web {
	t.Helper()
	web := StartNginx(t, "", w.config(t, destination, "nginx", Dir(t)))
	w.locate(t, destination, web.Address, "server_ca: "+web.CertFile)
	return web
}

func (w *world) postgres(t *testing.T, destination string) *Postgres {
	t.Helper()
	p := NewPostgres(t)
	p.Start(t, "ssl = on\nssl_ca_file = '"+Write(t, p.Dir, "roots.pem", w.run(t, "trust", destination).ok(t))+"'\n",
		"hostssl all all 127.0.0.1/32 cert", "bot")
	w.locate(t, destination, p.Address, "server_ca: "+p.CertFile)
	return p
}

func hostKeys(key ssh.PublicKey) string {
	return "host_keys: ['" + strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key))) + "']"
}

func (w *world) sshd(t *testing.T, destination string) *SSHD {
	t.Helper()
	s := StartSSHD(t, NewHostKey(t, Dir(t)), "Subsystem sftp internal-sftp\n"+w.config(t, destination, "sshd", Dir(t)))
	w.locate(t, destination, s.Address, hostKeys(s.HostKey))
	return s
}

// serverTLS requires the destination's certificate, if it has such.
func (w *world) serverTLS(t *testing.T, destination string) (*tls.Config, string) {
	t.Helper()
	cert := NewServerCert(t, Dir(t))
	config := &tls.Config{Certificates: []tls.Certificate{cert.Pair}}
	if strings.Contains(w.destinations[destination], "x509") {
		config.ClientAuth = tls.RequireAndVerifyClientCert
		config.ClientCAs = Pool(t, w.run(t, "trust", destination).ok(t))
	}
	return config, "server_ca: " + cert.CertFile
}

// handle starts a Go server for what nginx alone cannot show.
func (w *world) handle(t *testing.T, destination string, handler http.HandlerFunc) string {
	t.Helper()
	server, trust := httptest.NewUnstartedServer(handler), ""
	server.TLS, trust = w.serverTLS(t, destination)
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	w.locate(t, destination, server.Listener.Addr().String(), trust)
	return server.Listener.Addr().String()
}

// command returns `mayfly ARGS` with the token of a new session.
func (w *world) command(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := Command("mayfly", args...)
	cmd.Env = append(os.Environ(), "MAYFLY_TOKEN="+w.run(t, "session", "start", "bot").ok(t), "no_proxy=", "NO_PROXY=")
	return cmd
}

// A sidecar is `mayfly broker`.
type sidecar struct {
	*Process

	dir, session string
	web          *http.Client
}

func (w *world) sidecar(t *testing.T, flags ...string) *sidecar {
	t.Helper()
	s := &sidecar{dir: filepath.Join(Dir(t), "a b")}
	s.Process = Start(t, w.command(t, append([]string{"broker", "--dir", s.dir}, flags...)...))
	awaitOutput(t, s.Process, s.dir+"/env\n")
	_, rest, _ := strings.Cut(s.Output(), " session=")
	s.session = strings.Fields(rest)[0]
	s.web = &http.Client{
		Transport: &http.Transport{
			Dial: func(string, string) (net.Conn, error) { return s.dial(t, "proxy.sock"), nil },
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return s
}

func (s *sidecar) dial(t *testing.T, socket string) net.Conn {
	t.Helper()
	conn := Must(new(net.Dialer).DialContext(t.Context(), "unix", filepath.Join(s.dir, socket)))(t)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// sh returns a script that runs with the broker's variables.
func (s *sidecar) sh(script string) *exec.Cmd {
	return Command("sh", "-ec", "unset no_proxy; . '"+s.dir+"/env'\n"+script)
}

// ask returns a reply's status, headers and body as one text. Each header is "Name: value".
func (s *sidecar) ask(t *testing.T, method, url string, headers ...string) string {
	t.Helper()
	req := Must(http.NewRequestWithContext(t.Context(), method, url, nil))(t)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Add(name, value)
	}
	resp, err := s.web.Do(req)
	Check(t, err)
	defer resp.Body.Close()
	return fmt.Sprintf("status %d %v %s", resp.StatusCode, resp.Header, Must(io.ReadAll(resp.Body))(t))
}

func (s *sidecar) get(t *testing.T, url string, headers ...string) string {
	t.Helper()
	return s.ask(t, http.MethodGet, url, headers...)
}

func (w *world) issued(t *testing.T, destination string) int {
	t.Helper()
	return len(w.records(t, "--outcome", "issued", "--destination", destination))
}

// threeServers is nginx as api, PostgreSQL as db and sshd as host.
func threeServers(t *testing.T, ttl string) (*world, *Web, *Postgres, *SSHD) {
	t.Helper()
	w := newWorld(t, map[string]string{"api": "x509", "db": "x509, protocol: postgres", "host": "ssh"}, `
agents: {bot: {}}
grants:
  - {name: tls, who: bot, what: [api, db], how: {ttl: `+ttl+`}}
  - {name: shell, who: bot, what: host, how: {ttl: `+ttl+`, login: `+Login(t)+`, extensions: [permit-agent-forwarding]}}
`)
	return w, w.nginx(t, "api"), w.postgres(t, "db"), w.sshd(t, "host")
}

const psql = `psql -XAt 'service=db dbname=postgres' `
