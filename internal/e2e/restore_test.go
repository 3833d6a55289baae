package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// restart kills the guard, so that it has nothing but its files, and starts it again.
func (g *guarded) restart(t *testing.T) {
	t.Helper()
	g.Stop(syscall.SIGKILL)
	g.start(t, "msg=guarding")
}

// awaitStatus waits until the operator's status has the phrase.
func (d *deployment) awaitStatus(t *testing.T, phrase string) {
	t.Helper()
	Eventually(t, "the status", func() error {
		if r := d.run(t, "status"); !strings.Contains(r.stdout, phrase) {
			return fmt.Errorf("%q is not in:\n%s%s", phrase, r.stdout, r.stderr)
		}
		return nil
	})
}

func TestAfterRecoverNoGuardAdmitsAnEarlierCertificate(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, guardedPolicy(t, "5m"))
	web, nginx := d.guardedNginx(t, "web.test")
	shell, sshd := d.guardedSSHD(t, false, false)
	removed := d.guardHome(t, "api", "old.test")
	logins := func() (session string, both []func() error) {
		bot, session := d.agent(t, "bot")
		return session, []func() error{
			webDoor(t, nginx.Address, nginx.Roots)(bot.issue(t, "api")), sshDoor(t, sshd)(bot.issue(t, "host")),
		}
	}
	restore := d.backUp(t, nil)
	session, revoked := logins()
	_, forgotten := logins()
	d.run(t, "revoke", "--session", session).ok(t)
	d.run(t, "guard", "remove", "api", "old.test").ok(t)
	d.server.Stop(syscall.SIGTERM)
	restore()

	recovered := d.offline(t, "recover", "--yes").ok(t)
	d.serve(t)
	web.restart(t)
	shell.restart(t)
	_, fresh := logins()
	Eventually(t, "a new session's logins", func() error { return errors.Join(fresh[0](), fresh[1]()) })
	shell.await(t, " 1 enforced")
	for _, earlier := range [][]func() error{revoked, forgotten} {
		Fails(t, earlier[0](), "403")
		Fails(t, earlier[1](), "Permission denied")
	}
	removed.run(t, "status").exits(t, 3, "this guard was removed")
	Contains(t, recovered, "Removed again: guard old.test of api")

	// The guards' revisions from the lost records must not pass for this one.
	d.run(t, "revoke", "--agent", "bot").exits(t, 0, "Refused now by guard web.test", "Refused now by guard 127.0.0.1")
	Fails(t, fresh[0](), "403")
	Fails(t, fresh[1](), "Permission denied")
}

func TestARestoredSnapshotOfTheWholeFolderIsNoticed(t *testing.T) {
	t.Parallel()
	for _, witness := range []string{"a guard", "a broker"} {
		t.Run(witness, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, map[string]string{"api": "x509"},
				"agents: {bot: {}, thief: {}}\ngrants: [{name: g, who: [bot, thief], what: api}]")
			thief, _ := w.agent(t, "thief")
			guard, snapshot := w.guardHome(t, "api", "web"), Dir(t)
			w.server.Stop(syscall.SIGTERM)
			Must(Run(Command("cp", "-a", w.dir+"/.", snapshot)))(t)

			w.serve(t).run(t, "revoke", "--agent", "thief").ok(t)
			follow := func() *Process {
				return Start(t, Command("mayfly", "guard", "--home", string(guard), "--dir", Dir(t), "--server",
					w.address, "--reload", "true"))
			}
			if witness == "a guard" {
				following := follow()
				following.Await(t, func() error { return second(os.Stat(filepath.Join(string(guard), "position"))) })
				following.Stop(syscall.SIGKILL) // Its home remembers.
			} else {
				w.sidecar(t) // The snapshot does not know its session.
			}
			w.server.Stop(syscall.SIGKILL)
			Check(t, os.RemoveAll(w.dir))
			Must(Run(Command("cp", "-a", snapshot, w.dir)))(t)
			w.serve(t)
			if witness == "a guard" {
				follow()
			}

			w.awaitStatus(t, "it was restored")
			thief.run(t, "issue", "api", "--out", Dir(t)).exits(t, 1, "STORE_BEHIND")
			w.crash(t)
			w.run(t, "status").exits(t, 1, "it was restored", "mayfly recover")

			w.server.Stop(syscall.SIGTERM)
			w.offline(t, "recover", "--yes").exits(t, 0, "Repeat every block", "Apply the policy again")
			w.serve(t)
			w.applyAll(t)
			Must(guard.client(t).Guard(t.Context(), 0))(t) // What it saw before the recovery raises no new alarm.
			w.run(t, "status").ok(t)
		})
	}
}

func second[T any](_ T, err error) error { return err }

func TestAPositionThatTheCADidNotGiveRaisesNoAlarm(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, simplePolicy(t))
	guard := d.guardHome(t, "api", "web")
	Must(guard.client(t).Guard(t.Context(), 0))(t)
	Eventually(t, "the position", func() error { return second(os.Stat(filepath.Join(string(guard), "position"))) })
	Write(t, string(guard), "position", strings.Replace(Read(t, string(guard), "position"), " ", " 99", 1))
	Must(guard.client(t).Guard(t.Context(), 0))(t)
	d.run(t, "status").ok(t)
}
