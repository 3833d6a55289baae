package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/mayfly-ca/mayfly/ca"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func TestAGuardThatLacksARevocationIsNotShownAsEnforcing(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, guardedPolicy(t, "5m"))
	g, _ := d.guardedSSHD(t, false, false)
	revoke := func() result {
		bot, session := d.agent(t, "bot")
		bot.issue(t, "host")
		return d.run(t, "revoke", "--session", session)
	}

	g.Signal(syscall.SIGSTOP)
	revoke().exits(t, 0, "NOT confirmed by guard")
	listed := d.run(t, "guard", "list").ok(t)
	status := d.run(t, "status").ok(t)
	g.Signal(syscall.SIGCONT)
	Contains(t, listed, " lagging")
	Contains(t, status, "guard 127.0.0.1 of host lags")
	g.await(t, " 1 enforced")

	// Even root cannot put a file in the place of a folder.
	krl := filepath.Join(g.dir, "host.krl")
	Check(t, os.Remove(krl))
	Check(t, os.Mkdir(krl, 0o700))
	revoke().exits(t, 0, "NOT confirmed by guard")
	g.await(t, " 1 not enforced", "cannot write "+krl)
	d.awaitStatus(t, "cannot write "+krl)
	Check(t, os.Remove(krl))
	g.await(t, " 1 enforced")
}

func TestAGuardThatWouldMisreadTheFeedIsRefused(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, simplePolicy(t))
	stream := Must(d.guardHome(t, "api", "web").client(t).API.Follow(t.Context(), &pb.FollowRequest{}))(t)
	FailsWith(t, second(stream.Recv()), ca.BadRequest, "upgrade the guard")
}

func TestAnIdleBrokerLearnsTheCAsNewRoot(t *testing.T) {
	t.Parallel()
	w, _, _, _ := threeServers(t, "5m")
	bot, _ := w.agent(t, "bot")
	awaitOutput(t, Start(t, Command("mayfly", "broker", "--home", string(bot), "--dir", Dir(t))), "/env\n")
	s := w.sidecar(t)
	for _, step := range []string{"stage", "activate", "retire"} {
		w.run(t, "rotate", "--ca", step).ok(t)
	}
	pins := decode[struct{ Pins []string }](t, w.run(t, "status", "--json").ok(t)).Pins
	Eventually(t, "the pins of the broker that has a home", func() error {
		if stored := Read(t, string(bot), "ca.json"); !strings.Contains(stored, pins[0]) {
			return fmt.Errorf("they are %s", stored)
		}
		return nil
	})
	w.crash(t)
	Eventually(t, "a request through the broker that has none", func() error {
		if reply := s.get(t, "http://api/"); !strings.Contains(reply, "status 200") {
			return fmt.Errorf("%s", reply)
		}
		return nil
	})
}

func TestTheFirstHostCertificateCutsOffNoOtherServer(t *testing.T) {
	t.Parallel()
	w, _, _, _ := threeServers(t, "5m")
	for _, destination := range []string{"api", "host"} {
		sibling := w.guardHome(t, destination, "127.0.0.1").client(t)
		req := &pb.IssueHostCertificateRequest{PublicKey: []byte(Read(t, NewHostKey(t, Dir(t))+".pub"))}
		Must(sibling.API.IssueHostCertificate(t.Context(), req))(t)
	}
	const login = "ssh host true"
	s := w.sidecar(t)
	Contains(t, s.get(t, "http://api/"), "status 200")
	Must(Run(s.sh(login)))(t)

	// Once the operator removes the old settings, only host certificates count.
	w.destinations["api"], _, _ = strings.Cut(w.destinations["api"], ", server_ca")
	w.destinations["host"], _, _ = strings.Cut(w.destinations["host"], ", host_keys")
	w.applyAll(t)
	s = w.sidecar(t)
	Contains(t, s.get(t, "http://api/"), "SERVER_UNTRUSTED")
	Fails(t, second(Run(s.sh(login))), "Host key verification failed")
}
