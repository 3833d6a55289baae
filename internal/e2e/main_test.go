package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/cli"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// TestMain puts this program on PATH as mayfly.
func TestMain(m *testing.M) {
	// The tests mostly wait for certificates to expire, so more can run than there are cores.
	_ = flag.Set("test.parallel", "6")
	// No test may reach the developer's own Vault or CA.
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		namesAService := strings.HasPrefix(name, "VAULT_") || strings.HasPrefix(name, "MAYFLY_") ||
			strings.HasPrefix(name, "ANTHROPIC_")
		if namesAService && filepath.Base(os.Args[0]) != "mayfly" {
			_ = os.Unsetenv(name)
		}
	}
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1")
	testscript.Main(m, map[string]func(){"mayfly": func() { os.Exit(cli.Main()) }})
}

// A result is how a command ended.
type result struct {
	stdout, stderr string
	status         int
}

func mayfly(t *testing.T, stdin string, args ...string) result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "mayfly", args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if _, exited := errors.AsType[*exec.ExitError](cmd.Run()); !exited && cmd.ProcessState == nil {
		t.Errorf("mayfly %v did not start", args)
	}
	NoSecrets(t, "what mayfly said on stderr", stderr.String())
	if token, err := ca.ParseToken(stdout.String()); err == nil {
		Secret(token.Secret)
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// ok returns the output of a command that must have succeeded.
func (r result) ok(t *testing.T) string {
	t.Helper()
	return r.exits(t, 0).stdout
}

// exits checks the status, and that the output has each of the phrases.
func (r result) exits(t *testing.T, status int, phrases ...string) result {
	t.Helper()
	if r.status != status {
		t.Fatalf("exit status %d, want %d\n%s%s", r.status, status, r.stdout, r.stderr)
	}
	Contains(t, r.stdout+r.stderr, phrases...)
	return r
}

func decode[T any](t *testing.T, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return v
}

// A home runs commands as one caller.
type home string

func (h home) run(t *testing.T, args ...string) result {
	t.Helper()
	return h.pipe(t, "", args...)
}

func (h home) pipe(t *testing.T, stdin string, args ...string) result {
	t.Helper()
	return mayfly(t, stdin, append([]string{"--home", string(h)}, args...)...)
}

func (h home) client(t *testing.T) *client.Client {
	t.Helper()
	c := Must(client.Open(string(h)))(t)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// issue returns the folder of a new certificate.
func (h home) issue(t *testing.T, destination string, flags ...string) string {
	t.Helper()
	dir := Dir(t)
	h.run(t, append([]string{"issue", destination, "--out", dir}, flags...)...).ok(t)
	return dir
}

// A deployment is what `mayfly init` wrote, and the server that runs it.
type deployment struct {
	home // the operator's

	dir, address, url string
	server            *Process
}

// initFiles makes a deployment, with its keys in files unless flags say otherwise.
func initFiles(t *testing.T, flags ...string) *deployment {
	t.Helper()
	d := &deployment{dir: Dir(t)}
	d.home = home(filepath.Join(d.dir, "operator"))
	t.Cleanup(func() { d.scanLedger(t) })
	d.address, _ = Address(t)
	https, _ := Address(t)
	d.url = "https://" + https
	args := []string{"init", d.dir, "--trust-domain", "acme.example", "--listen", d.address, "--https", https}
	mayfly(t, "", append(args, flags...)...).ok(t)
	return d
}

// scanLedger reads the files themselves, which have what was pruned or rolled back too.
func (d *deployment) scanLedger(t *testing.T) {
	t.Helper()
	for _, file := range Must(filepath.Glob(d.dir + "/mayfly.db*"))(t) {
		NoSecrets(t, file, Read(t, file))
	}
}

// initVault makes a deployment that has in v exactly the policy that init wrote.
func initVault(t *testing.T, v *Vault, role map[string]any) *deployment {
	t.Helper()
	d := initFiles(t, "--vault", v.Address, "--vault-ca-cert", v.CACert)
	v.Prepare(t, "mayfly", Read(t, d.dir, "vault-policy.hcl"))
	v.AppRole(t, "mayfly", d.dir, role)
	return d
}

func (d *deployment) config() string { return filepath.Join(d.dir, "mayfly.yaml") }

// edit replaces every occurrence of a text in mayfly.yaml, which must have the text.
func (d *deployment) edit(t *testing.T, before, after string) {
	t.Helper()
	Write(t, d.dir, "mayfly.yaml", replaced(t, Read(t, d.config()), before, after))
}

// configure adds to mayfly.yaml.
func (d *deployment) configure(t *testing.T, more string) {
	t.Helper()
	Write(t, d.dir, "mayfly.yaml", Read(t, d.config())+"\n"+more)
}

func (d *deployment) serve(t *testing.T, env ...string) *deployment {
	t.Helper()
	awaitOutput(t, d.start(t, env...).server, "msg=serving")
	return d
}

func (d *deployment) start(t *testing.T, env ...string) *deployment {
	t.Helper()
	cmd := Command("mayfly", "serve", "--config", d.config(), "--verbose")
	cmd.Env = append(os.Environ(), env...)
	d.server = Start(t, cmd)
	return d
}

func awaitOutput(t *testing.T, p *Process, phrase string) {
	t.Helper()
	p.Await(t, func() error {
		if !strings.Contains(p.Output(), phrase) {
			return errors.New("it has not said " + phrase)
		}
		return nil
	})
}

// crash kills the server and starts it again.
func (d *deployment) crash(t *testing.T, env ...string) {
	t.Helper()
	d.server.Stop(syscall.SIGKILL)
	d.serve(t, env...)
}

func (d *deployment) apply(t *testing.T, policy string) *deployment {
	t.Helper()
	d.run(t, "policy", "apply", "--yes", Write(t, Dir(t), "policy.yaml", policy)).ok(t)
	return d
}

// agent starts a session, and returns its enrolled home and its id.
func (d *deployment) agent(t *testing.T, name string) (home, string) {
	t.Helper()
	h, token := home(Dir(t)), d.run(t, "session", "start", name).ok(t)
	return h, decode[struct{ Session struct{ ID string } }](t, h.pipe(t, token, "enroll", "--json").ok(t)).Session.ID
}

type record struct {
	Event, Outcome, Caller, Agent, Session, Destination, Rule, Reason, Serial string
	Generation                                                                int
	ExpiresAt                                                                 time.Time `json:"expires_at"`
	Details                                                                   map[string]string
}

func (d *deployment) records(t *testing.T, filters ...string) []record {
	t.Helper()
	args := append([]string{"audit", "list", "--json", "--limit", "0"}, filters...)
	return decode[struct{ Records []record }](t, d.run(t, args...).ok(t)).Records
}

// simplePolicy grants the agent "bot" one destination of each sort.
func simplePolicy(t *testing.T) string {
	t.Helper()
	return `
destinations:
  api: {kind: x509}
  edge: {kind: x509, direct: true}
  host: {kind: ssh}
  secret-db: {kind: x509}
agents: {bot: {rate_limit: 100000/s}}
grants:
  - {name: web, who: [bot], what: [api, edge]}
  - {name: shell, who: [bot], what: [host], how: {login: ` + Login(t) + `}}
`
}

func serveOnLoopback(t *testing.T, server interface{ Serve(l net.Listener) error }) string {
	t.Helper()
	listener := Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	go func() { _ = server.Serve(listener) }()
	return listener.Addr().String()
}
