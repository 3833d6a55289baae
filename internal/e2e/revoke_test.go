package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca/client"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestSSHDAndNginxRefuseWhatWasRevoked(t *testing.T) {
	t.Parallel()
	d := initVault(t, StartVault(t, false), nil).serve(t).apply(t, guardedPolicy(t, "5m"))
	_, nginx := d.guardedNginx(t, "web.test")
	g, sshd := d.guardedSSHD(t, false, false)
	// The revocation list is valid, though empty.
	Contains(t, Must(Run(Command("ssh-keygen", "-Q", "-l", "-f", filepath.Join(g.dir, "host.krl"))))(t), "mayfly host")

	for _, by := range []string{"serial", "session", "agent", "destination", "end"} {
		agent, session := d.agent(t, "bot")
		certs := agent.issue(t, "api")
		open := newBrowser(t, nginx.Address, nginx.Roots, certs, keepAlive)
		login := sshDoor(t, sshd)(agent.issue(t, "host"))
		Check(t, open.try(t))
		Check(t, login())

		revoke := func(args ...string) {
			d.run(t, append([]string{"revoke"}, args...)...).exits(t, 0, "Refused now by guard")
		}
		switch by {
		case "serial": // As openssl and sshd print them.
			revoke("--serial", Must(Run(Command(Program(t, "openssl"), "x509", "-noout", "-serial", "-in",
				filepath.Join(certs, "cert.pem"))))(t))
			logged := sshd.Output()
			serial, _, _ := strings.Cut(logged[strings.LastIndex(logged, "(serial ")+len("(serial "):], ")")
			revoke("--serial", serial)
		case "session":
			revoke("--session", session)
		case "agent":
			revoke("--agent", "bot")
			agent.run(t, "issue", "api", "--out", Dir(t)).exits(t, 3, "REVOKED")
			d.run(t, "status").exits(t, 0, "agent bot, until lifted")
			d.run(t, "revoke", "--agent", "bot", "--lift").ok(t)
		case "destination":
			for _, name := range []string{"api", "host"} {
				revoke("--destination", name)
				d.run(t, "revoke", "--destination", name, "--lift").ok(t)
			}
		case "end": // This one does not wait for guards.
			d.run(t, "session", "end", session).ok(t)
			Eventually(t, "the guards", func() error {
				if open.try(t) == nil || login() == nil {
					return errors.New("still admitted")
				}
				return nil
			})
		}
		Fails(t, open.try(t), "403")
		Fails(t, login(), "Permission denied")
	}
	Contains(t, sshd.Output(), "revoked by file")

	agent, _ := d.agent(t, "bot")
	agent.issue(t, "db")
	d.run(t, "revoke", "--destination", "db").
		exits(t, 0, "No guard refuses them: they will only expire, the last at 20")
	d.run(t, "revoke", "--serial", "123456").exits(t, 1, "no certificate has the serial")
	agent.issue(t, "host")
	g.Stop(syscall.SIGKILL)
	d.run(t, "revoke", "--agent", "bot").exits(t, 0, "NOT confirmed by guard 127.0.0.1")
}

func TestTheCheckRefusesExpiredCertificatesAndFailsClosed(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, guardedPolicy(t, "5m"))
	agent, _ := d.agent(t, "bot")
	g, nginx := d.guardedNginx(t, "web.test", "--max-stale", "4s")
	g.home.run(t, append([]string{"guard", "--dir", g.dir}, g.flags...)...).exits(t, 1, "another guard keeps the files")

	// A Go server has the same through the client package.
	goGuard := Must(d.guardHome(t, "api", "go.test").client(t).Guard(t.Context(), 4*time.Second))(t)
	cert := NewServerCert(t, Dir(t))
	s := httptest.NewUnstartedServer(
		goGuard.Middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok") })))
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.TLS = goGuard.TLSConfig(&tls.Config{Certificates: []tls.Certificate{cert.Pair}})
	s.StartTLS()
	defer s.Close()
	connect := func(dir string) (onNginx, onGo browser) {
		return newBrowser(t, nginx.Address, nginx.Roots, dir, keepAlive),
			newBrowser(t, s.Listener.Addr().String(), cert.Roots, dir, keepAlive)
	}
	both := func(a, b browser) error { return errors.Join(a.try(t), b.try(t)) }

	// Both confirm a new root.
	d.run(t, "rotate", "api").ok(t)
	short := agent.issue(t, "api", "--ttl", "10s")
	a, b := connect(short)
	expiry := expiryOf(t, short)
	// The connections are kept busy, so that they are still open when the certificate expires.
	for ; time.Until(expiry) > 3*time.Second; time.Sleep(500 * time.Millisecond) {
		Check(t, both(a, b))
	}
	outlive(expiry)
	Fails(t, a.try(t), "403")
	Fails(t, b.try(t), "CERTIFICATE_EXPIRED")

	a, b = connect(agent.issue(t, "api"))
	Check(t, both(a, b))
	d.run(t, "revoke", "--serial", d.records(t, "--outcome", "issued")[0].Serial).
		exits(t, 0, "Refused now by guard go.test, web.test")
	Fails(t, b.try(t), "REVOKED")

	// While the CA is away the last state holds, for a time.
	a, b = connect(agent.issue(t, "api"))
	roots := Read(t, g.dir, "api.pem")
	d.server.Stop(syscall.SIGKILL)
	Check(t, both(a, b))
	Eventually(t, "both guards to find their state stale", func() error {
		for name, server := range map[string]browser{"nginx": a, "the Go server": b} {
			if server.try(t) == nil {
				return errors.New(name + " still admits the certificate")
			}
		}
		return nil
	})
	Fails(t, a.try(t), "500")
	Fails(t, b.try(t), "FEED_STALE")
	Equal(t, "the roots", Read(t, g.dir, "api.pem"), roots)
	d.serve(t)
	Eventually(t, "the feeds", func() error { return both(a, b) })
	g.Stop(syscall.SIGTERM)
	Fails(t, a.try(t), "500")

	_, err := agent.client(t).Guard(t.Context(), client.DefaultMaxStale)
	FailsWith(t, err, "FORBIDDEN")
}

func TestAGuardOfSSHDNoticesAConfigurationThatIgnoresIt(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, guardedPolicy(t, "5m"))
	g, _ := d.prepareGuard(t, "host", "127.0.0.1", "sshd", Dir(t))
	s := StartSSHD(t, NewHostKey(t, g.dir), d.configuration(t, "host", "sshd", Dir(t))) // A copy that nothing keeps.
	g.start(t, "does not have this guard's VersionAddendum", "--sshd-config", s.Config).await(t, "not enforced")
	d.run(t, "rotate", "host", "--timeout", "2s").exits(t, 4, "mayfly trust host --for sshd --guard")
}

func TestTheCommandWrapper(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, guardedPolicy(t, "5m"))
	g, sshd := d.guardedSSHD(t, true, false)
	agent, session := d.agent(t, "bot")
	key := filepath.Join(agent.issue(t, "host"), "id")

	cmd := sshd.Client(t, key, "cat; exit 7")
	cmd.Stdin = strings.NewReader("from stdin")
	out, _ := Run(cmd)
	Equal(t, "the output", out, "from stdin")
	Equal(t, "the exit status", cmd.ProcessState.ExitCode(), 7)
	cmd = sshd.Client(t, key, "", "-tt")
	cmd.Stdin = strings.NewReader("echo $((6*7)) $0; exit\n")
	Contains(t, Must(Run(cmd))(t), "42 -")
	records := d.records(t, "--serial", d.records(t, "--outcome", "issued")[0].Serial)
	Equal(t, "records of the certificate", len(records), 3)
	Equal(t, "the event", records[1].Event, "command")
	Equal(t, "the session", records[1].Session, session)
	Equal(t, "the command", records[1].Details["command"], "cat; exit 7")

	forced, _ := d.agent(t, "forced")
	Equal(t, "a forced command", Must(Run(sshd.Client(t, filepath.Join(forced.issue(t, "host"), "id"), "rm -rf x")))(t),
		"forced, not rm -rf x\n")
	Equal(t, "what was asked", d.records(t, "--agent", "forced")[0].Details["asked"], "rm -rf x")

	// A shared connection outlives its certificate. It starts nothing new, and what it runs can still be revoked.
	dir := Dir(t)
	short := agent.issue(t, "host", "--ttl", "10s")
	key = filepath.Join(short, "id")
	shared := []string{"-o", "ControlPath=" + dir + "/master"}
	master := Start(t, sshd.Client(t, key, "set -m; sleep 300 & echo pid $! running; wait",
		append(shared, "-o", "ControlMaster=yes")...))
	awaitOutput(t, master, "running")
	Contains(t, Must(Run(sshd.Client(t, key, "echo again", shared...)))(t), "again")
	outlive(expiryOf(t, short))
	_, err := Run(sshd.Client(t, key, "echo again", shared...))
	Fails(t, err, "CERTIFICATE_EXPIRED")

	d.run(t, "revoke", "--session", session).exits(t, 0, "1 running command")
	awaitExit := func(p *Process) {
		t.Helper()
		select {
		case <-p.Exited():
		case <-time.After(Patience):
			t.Fatal("the command is still running")
		}
	}
	awaitExit(master)
	Contains(t, master.Output(), "the certificate was revoked")
	pid := Must(strconv.Atoi(strings.Fields(master.Output())[1]))(t)
	Eventually(t, "its background job to end, and the record of that", func() error {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		if err == nil && !strings.Contains(string(stat), ") Z") {
			return errors.New(string(stat))
		}
		if r := d.records(t, "--session", session)[0]; r.Event != "command.cut" || r.Reason != "REVOKED" {
			return fmt.Errorf("%+v", r)
		}
		return nil
	})

	// Nothing runs unrecorded, or unwatched.
	agent, _ = d.agent(t, "bot")
	key = filepath.Join(agent.issue(t, "host"), "id")
	running := Start(t, sshd.Client(t, key, "echo running; sleep 300"))
	awaitOutput(t, running, "running")
	d.server.Stop(syscall.SIGKILL)
	_, err = Run(sshd.Client(t, key, "true"))
	Fails(t, err, "UNREACHABLE")
	g.Stop(syscall.SIGKILL)
	awaitExit(running)
	_, err = Run(sshd.Client(t, key, "true"))
	Fails(t, err, "guard is unreachable")
}

func TestAGuardOfSSHDConfirmsNothingUntilSSHDHasReloaded(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, guardedPolicy(t, "5m"))
	agent, _ := d.agent(t, "bot")
	g, config := d.prepareGuard(t, "host", "127.0.0.1", "sshd", Dir(t))
	s := StartSSHD(t, NewHostKey(t, g.dir), "")
	Write(t, "", s.Config, Read(t, s.Config)+config)
	g.start(t, "the running sshd has not read", "--sshd-config", s.Config)
	agent.issue(t, "host")
	d.run(t, "revoke", "--agent", "bot").exits(t, 0, "NOT confirmed by guard")
	d.run(t, "rotate", "host", "--timeout", "1s").exits(t, 4, "not confirmed by guard 127.0.0.1")
	d.run(t, "rotate", "host", "--compromised", "--timeout", "1s").
		exits(t, 4, "may still be trusted beside guard 127.0.0.1")
	s.Signal(syscall.SIGHUP)
	g.await(t, " 3 enforced")
}

func TestALoginThatIsGrantedLaterDoesNotEscapeTheWrapper(t *testing.T) {
	t.Parallel()
	later := guardedPolicy(t, "5m")
	ungranted, _, _ := strings.Cut(later, "grants:")
	for _, first := range []string{ungranted, strings.ReplaceAll(later, "login: "+Login(t), "login: someone-else")} {
		d := initFiles(t).serve(t).apply(t, first)
		g, sshd := d.guardedSSHD(t, true, false)
		bot, _ := d.apply(t, later).agent(t, "bot")
		g.await(t, "put in what `mayfly trust host --for sshd --guard --roots-file ")
		_, err := Run(sshd.Client(t, bot.issue(t, "host")+"/id", "echo unrecorded"))
		Fails(t, err, "Permission denied")
	}
}
