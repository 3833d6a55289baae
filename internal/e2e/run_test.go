package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestTheChildCanReadNoCredential(t *testing.T) {
	t.Parallel()
	w := webWorld(t)
	w.handle(t, "api", echo)
	w.handle(t, "crm", echo)
	// All that the broker could write to by default is under scratch.
	scratch := Dir(t)
	cmd := w.command(t, "run", "--", "sh", "-ec",
		`curl -fsS -o /dev/null http://api/; curl -fsS -o /dev/null http://crm/; env; echo ready; sleep 50`)
	cmd.Env = append(cmd.Env, "MAYFLY_HOME="+scratch+"/the-home", "HOME="+scratch, "XDG_CONFIG_HOME="+scratch,
		"TMPDIR="+scratch)
	cmd.Dir = scratch
	p := Start(t, cmd)
	awaitOutput(t, p, "\nready\n")
	seen := p.Output()
	Check(t, filepath.WalkDir(scratch, func(path string, entry fs.DirEntry, err error) error {
		if info := Must(entry.Info())(t); !info.IsDir() {
			Equal(t, "others' rights to "+path, info.Mode().Perm()&0o077, 0)
		}
		if entry.Type().IsRegular() {
			seen += Read(t, path)
		}
		return err
	}))
	Contains(t, seen, "http_proxy=http://mayfly:", "export SSH_AUTH_SOCK")
	for _, secret := range []string{"PRIVATE KEY", "eyJhbGciOiJFUzI1NiIs", "mftok_", "the-home"} {
		lacks(t, "what the command can read", seen, secret)
	}
	p.Stop(syscall.SIGTERM)
	Equal(t, "files left", len(Must(os.ReadDir(scratch))(t)), 0)

	if runtime.GOOS == "linux" {
		_, err := Run(w.command(t, "run", "--", "sh", "-c", "exec 3< /proc/$PPID/mem"))
		Fails(t, err, "Permission denied")
	}
}

func TestRunPassesOnSignalsAndTheStatus(t *testing.T) {
	t.Parallel()
	w := webWorld(t)
	for script, want := range map[string]int{"true": 0, "exit 7": 7, "kill -9 $$": 137} {
		cmd := w.command(t, "run", "sh", "-c", script)
		_, _ = Run(cmd)
		Equal(t, script, cmd.ProcessState.ExitCode(), want)
	}
	p := Start(t, w.command(t, "run", "--", "sh", "-c",
		`trap "echo hup" HUP; trap "exit 42" TERM; echo ready; while :; do sleep 0.05; done`))
	awaitOutput(t, p, "ready")
	p.Signal(syscall.SIGHUP)
	awaitOutput(t, p, "hup")
	p.Stop(syscall.SIGTERM)
	Equal(t, "exit status", p.Cmd.ProcessState.ExitCode(), 42)

	bot, _ := w.agent(t, "bot")
	bot.pipe(t, "from stdin", "run", "cat").exits(t, 0, "from stdin")
	w.run(t, "run", "true").exits(t, 3, "FORBIDDEN")
}

func TestAMistakeDoesNotSpendTheToken(t *testing.T) {
	t.Parallel()
	w := webWorld(t)
	s, dir := w.sidecar(t), Dir(t)
	token := Write(t, dir, "token", "\ufeff"+strings.TrimSpace(w.run(t, "session", "start", "bot").ok(t))+"\r\n")
	run := func(args ...string) result {
		return mayfly(t, "", append([]string{"run", "--token-file", token}, args...)...)
	}
	run("--listen", "192.0.2.1:3128", "true").exits(t, 2, "not loopback", "--allow-remote")
	run("--tunnel", "db=:5432", "true").exits(t, 2, "not loopback")
	run("--listen", w.address, "true").exits(t, 1, "choose another port")
	run("--dir", dir, "true").exits(t, 1, "holds other files")
	run("--dir", s.dir, "true").exits(t, 1, "another broker")
	run("--user", "no such user", "true").exits(t, 2, "there is no user")
	run("no-such-program").exits(t, 127, "not found")
	run("true").ok(t)
	run("true").exits(t, 3, "TOKEN_USED")

	// What a broker that crashed has left is no obstacle.
	s.Stop(syscall.SIGKILL)
	Must(Run(w.command(t, "run", "--dir", s.dir, "true")))(t)
}

func TestOnlyTheAgentsUserCanUseTheBroker(t *testing.T) {
	t.Parallel()
	w := webWorld(t)
	w.handle(t, "api", echo)
	address, _ := Address(t)
	Contains(t, Must(Run(w.sidecar(t).sh(`curl -isS -x "${http_proxy#*@}" http://api/`)))(t), "407 Proxy")
	Contains(t, Must(Run(w.sidecar(t, "--listen", address).sh("curl -fsS -x "+address+" http://api/")))(t),
		"certificates 2")

	cmd := w.command(t, "run", "--user", "54321", "--", "sh", "-ec", `
		id -u; id -G
		. "$MAYFLY_BROKER/env"
		curl -fsS http://api/
		curl -fsS --noproxy '*' --unix-socket "$MAYFLY_BROKER/proxy.sock" http://api/socket
		! touch "$MAYFLY_BROKER/x"`)
	cmd.Dir = "/"
	if out, err := Run(cmd); os.Geteuid() == 0 {
		Check(t, err)
		Contains(t, out, "54321\n54321\n", "/socket certificates 2")
	} else {
		Fails(t, err, "only root")
	}
}
