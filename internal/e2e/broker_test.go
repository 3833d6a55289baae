package e2e

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestOrdinaryToolsWorkThroughTheBrokerForSeveralLifetimes(t *testing.T) {
	t.Parallel()
	Program(t, "git")
	Program(t, "python3")
	Program(t, "curl")
	w, _, _, _ := threeServers(t, "10s")
	_, port := Address(t)
	// The script keeps the tools busy for just over three of those lifetimes.
	cmd := w.command(t, "run", "--tunnel", fmt.Sprint("db=", port), "--", "sh", "-exc", fmt.Sprintf(`
		git init -q origin
		git -C origin -c user.name=bot -c user.email=bot@acme.example commit -q --allow-empty -m first
		end=$(($(date +%%s) + 32))
		while [ $(date +%%s) -lt $end ]; do
			[ "$(curl -fsS http://api/)" = ok ]
			[ "$(python3 -c 'import urllib.request as r; print(r.urlopen("http://api/").read().decode())')" = ok ]
			[ "$(%s -c 'SELECT current_user')" = bot ]
			query='SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()'
			[ "$(psql -XAt -h 127.0.0.1 -p %d -U bot -c "$query" postgres)" = t ]
			[ "$(ssh host id -un)" = %s ]
			git clone -q "host:$PWD/origin" clone
			scp -q "host:$PWD/origin/.git/HEAD" clone/copy && cmp origin/.git/HEAD clone/copy
			rm -r clone; sleep 0.3
		done`, psql, port, Login(t)))
	cmd.Dir = Dir(t)
	Must(Run(cmd))(t)
	for _, destination := range []string{"api", "db", "host"} {
		n := w.issued(t, destination)
		atLeast(t, "credentials for "+destination, n, 3)
		atMost(t, "credentials for "+destination, n, 9)
	}
}

func TestAServerThatIsNotTheDestinationsGetsNothing(t *testing.T) {
	t.Parallel()
	w, web, pg, sshd := threeServers(t, "5m")
	w.destinations["crm"] = "kind: jwt, audience: a"
	w.rest = strings.Replace(w.rest, "[api, db]", "[api, db, crm]", 1)
	cert := NewServerCert(t, Dir(t))
	impostor := Must(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{
		Certificates: []tls.Certificate{cert.Pair}, ClientAuth: tls.RequestClientCert,
	}))(t)
	defer impostor.Close()
	got := make(chan string, 10)
	go func() {
		for conn, err := impostor.Accept(); err == nil; conn, err = impostor.Accept() {
			data, _ := io.ReadAll(conn)
			got <- fmt.Sprint(len(data), " bytes and ", len(conn.(*tls.Conn).ConnectionState().PeerCertificates),
				" certificates")
		}
	}()
	w.locate(t, "api", impostor.Addr().String(), "server_ca: "+web.CertFile)
	w.locate(t, "crm", impostor.Addr().String(), "") // The system's roots.
	w.locate(t, "db", pg.Address, "server_ca: "+web.CertFile)
	w.locate(t, "host", sshd.Address,
		hostKeys(Must(ssh.ParsePrivateKey([]byte(Read(t, NewHostKey(t, Dir(t))))))(t).PublicKey()))

	s := w.sidecar(t)
	for _, url := range []string{"http://api/", "http://crm/"} {
		Contains(t, s.get(t, url), "status 502", "SERVER_UNTRUSTED")
		Equal(t, "what the impostor got", <-got, "0 bytes and 0 certificates")
	}
	_, err := Run(s.sh(psql + "-c 'SELECT 1'"))
	Fails(t, err, "SERVER_UNTRUSTED")
	_, err = Run(s.sh("ssh host true"))
	Fails(t, err, "Host key verification failed")
	// The agent's own ssh need not check, so the broker does.
	_, err = Run(s.sh(fmt.Sprintf("ssh -F none -o BatchMode=yes -o UserKnownHostsFile=%s -p %d 127.0.0.1 true",
		sshd.KnownHosts, sshd.Port)))
	Fails(t, err, "Permission denied")
	Equal(t, "SSH certificates", w.issued(t, "host"), 0)
}

// hold opens a connection to each of three servers, and returns once all are in.
func (s *sidecar) hold(t *testing.T) (db, shell *Process) {
	t.Helper()
	db = Start(t, s.sh("exec "+psql+`-c '\echo in' -c 'SELECT pg_sleep(50)'`))
	shell = Start(t, s.sh("exec ssh host 'echo in; while echo .; do sleep 1; done'"))
	awaitOutput(t, db, "in\n")
	awaitOutput(t, shell, "in\n")
	return db, shell
}

// awaitCut waits until a client has failed, as it does when the broker cuts its connection.
func awaitCut(t *testing.T, p *Process) {
	t.Helper()
	select {
	case <-p.Exited():
		differs(t, "the exit status after "+p.Output(), p.Cmd.ProcessState.ExitCode(), 0)
	case <-time.After(Patience):
		t.Fatalf("the connection is still open, after:\n%s", p.Output())
	}
}

// staysOpen fails if a client has lost its connection. No event marks that, so it watches the client for a moment.
func staysOpen(t *testing.T, p *Process) {
	t.Helper()
	select {
	case <-p.Exited():
		Equal(t, "the exit status after "+p.Output(), p.Cmd.ProcessState.ExitCode(), 0)
	case <-time.After(300 * time.Millisecond):
	}
}

func TestRevocationCutsOpenConnections(t *testing.T) {
	t.Parallel()
	w, _, _, _ := threeServers(t, "5m")
	bystander := w.sidecar(t)
	otherDB, otherShell := bystander.hold(t)

	s := w.sidecar(t)
	db, shell := s.hold(t)
	w.run(t, "revoke", "--serial", w.records(t, "--session", s.session, "--destination", "db")[0].Serial).ok(t)
	awaitCut(t, db)
	staysOpen(t, shell)
	w.run(t, "revoke", "--serial", w.records(t, "--session", s.session, "--destination", "host")[0].Serial).ok(t)
	awaitCut(t, shell)

	db, shell = s.hold(t) // With new certificates.
	w.run(t, "revoke", "--session", s.session).ok(t)
	awaitCut(t, db)
	awaitCut(t, shell)
	Contains(t, s.get(t, "http://api/"), "status 403", "SESSION_ENDED")
	staysOpen(t, otherDB)

	w.run(t, "revoke", "--destination", "db").ok(t)
	awaitCut(t, otherDB)
	staysOpen(t, otherShell)
	w.run(t, "revoke", "--agent", "bot").ok(t)
	awaitCut(t, otherShell)
	_, err := Run(bystander.sh("curl -sS --fail-with-body http://api/"))
	Fails(t, err, "REVOKED")
	w.run(t, "revoke", "--agent", "bot", "--lift").ok(t)
	Eventually(t, "the lift", func() error {
		_, err := Run(bystander.sh("curl -fsS http://api/ && ssh host true"))
		return err
	})
}

func TestRevokingAnExpiredCertificateCutsTheConnectionThatItOpened(t *testing.T) {
	t.Parallel()
	w, _, _, _ := threeServers(t, "10s")
	db, _ := w.sidecar(t).hold(t)
	issued := w.lastIssued(t, "db")
	outlive(issued.ExpiresAt)
	staysOpen(t, db)
	w.run(t, "revoke", "--serial", issued.Serial).ok(t)
	awaitCut(t, db)
}

func TestAnOutageOfTheCAGoesUnnoticedWhileCredentialsLast(t *testing.T) {
	t.Parallel()
	w, _, _, _ := threeServers(t, "5m")
	s, all := w.sidecar(t), "curl -fsS http://api/; ssh host true; "+psql+"-c 'SELECT 1'"
	Must(Run(s.sh(all)))(t)
	db, _ := s.hold(t)
	w.server.Stop(syscall.SIGKILL)
	awaitOutput(t, s.Process, "the CA is away")
	Must(Run(s.sh(all)))(t)
	Contains(t, s.get(t, "http://elsewhere/"), "status 403", "NOT_GRANTED")
	staysOpen(t, db)

	w.serve(t).run(t, "session", "end", s.session).ok(t)
	awaitCut(t, db)
}

func TestTheBrokerFollowsRotationsAndHostCertificates(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, guardedPolicy(t, "5m"))
	g, web := d.guardedNginx(t, "127.0.0.1")
	_, sshd := d.guardedSSHD(t, false, true)
	_, webPort, _ := net.SplitHostPort(web.Address)
	policy := guardedPolicy(t, "5m")
	policy = replaced(t, policy, "api: {", "api: {server_ca: "+web.CertFile+", port: "+webPort+", ")
	policy = replaced(t, policy, "host: {", fmt.Sprintf("host: {port: %d, ", sshd.Port))
	d.apply(t, policy)
	s := (&world{deployment: d}).sidecar(t)
	Must(Run(s.sh("curl -fsS http://api/; ssh host true; ssh 127.0.0.1 true")))(t)

	d.run(t, "rotate", "api", "--compromised").ok(t)
	g.await(t, " 2 enforced")
	Contains(t, s.get(t, "http://api/"), "status 200")
	Equal(t, "the root of the certificate in use",
		d.records(t, "--outcome", "issued", "--destination", "api")[0].Generation, 2)
}

func TestATunnelCarriesAnyProtocol(t *testing.T) {
	t.Parallel()
	w := newWorld(t, map[string]string{"queue": "x509, protocol: tcp"},
		"agents: {bot: {}}\ngrants: [{name: g, who: bot, what: queue, why: required}]")
	config, trust := w.serverTLS(t, "queue")
	l := Must(tls.Listen("tcp", "127.0.0.1:0", config))(t)
	defer l.Close()
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			n, _ := io.Copy(io.Discard, conn) // It answers only once the client has finished.
			fmt.Fprint(conn, n, " bytes from ",
				conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Subject.CommonName)
			_ = conn.Close()
		}
	}()
	w.locate(t, "queue", l.Addr().String(), trust)
	s := w.sidecar(t)
	Equal(t, "with no reason", string(Must(io.ReadAll(s.dial(t, "queue.tcp")))(t)), "")
	awaitOutput(t, s.Process, "POST http://mayfly.broker/ask/queue")
	Contains(t, s.ask(t, http.MethodPost, "http://mayfly.broker/ask/queue", "Mayfly-Why: a job"), "status 200",
		"queue.tcp")
	conn := s.dial(t, "queue.tcp").(*net.UnixConn)
	Must(conn.Write(make([]byte, 1<<20)))(t)
	Check(t, conn.CloseWrite())
	Equal(t, "the answer", string(Must(io.ReadAll(conn))(t)), "1048576 bytes from bot")
}

func TestWatchKeepsFilesFresh(t *testing.T) {
	t.Parallel()
	w := newWorld(t, map[string]string{"api": "x509", "rare": "x509"}, `
agents: {bot: {}}
grants: [{name: a, who: bot, what: api, how: {ttl: 10s}}, {name: b, who: bot, what: rare, how: {quota: 3}}]`)
	web := w.nginx(t, "api")
	bot, session := w.agent(t, "bot")
	dir := Dir(t)
	bot.run(t, "issue", "rare", "--out", dir, "--watch").exits(t, 1, "leave out --watch")
	Equal(t, "credentials spent", w.issued(t, "rare"), 0)
	watcher := Start(t, Command("mayfly", "--home", string(bot), "issue", "api", "--out", dir, "--watch"))
	awaitOutput(t, watcher, "server-ca.pem")
	w.crash(t)
	// The requests go on until well after the expiry of the certificate that is in the folder now.
	end := expiryOf(t, dir).Add(2 * expiryMargin)
	for ; time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
		config := &tls.Config{
			Certificates: []tls.Certificate{loadPair(t, dir)}, RootCAs: Pool(t, Read(t, dir, "server-ca.pem")),
		}
		conn := Must(tls.Dial("tcp", web.Address, config))(t) //nolint:noctx // It is loopback.
		fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
		status, err := bufio.NewReader(conn).ReadString('\n')
		Check(t, errors.Join(err, conn.Close()))
		Contains(t, status, "200 OK")
	}
	w.run(t, "session", "end", session).ok(t)
	<-watcher.Exited()
	Equal(t, "exit status", watcher.Cmd.ProcessState.ExitCode(), 3)
}
