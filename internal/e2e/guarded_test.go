package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// guardHome returns the home of a newly enrolled guard.
func (d *deployment) guardHome(t *testing.T, destination, host string) home {
	t.Helper()
	h := home(Dir(t))
	h.pipe(t, d.run(t, "guard", "add", destination, "--host", host).ok(t), "enroll").
		exits(t, 0, "Enrolled as guard "+host)
	return h
}

// A guarded is a real server with a guard beside it.
type guarded struct {
	*Process // the guard

	d                      *deployment
	destination, name, dir string
	home                   home
	flags                  []string
}

// prepareGuard enrols a guard and returns the server's configuration. The roots are in place, as
// an earlier run of the guard would have left them.
func (d *deployment) prepareGuard(
	t *testing.T, destination, name, server, dir string, flags ...string,
) (*guarded, string) {
	t.Helper()
	roots := destination + ".pem"
	if server == "sshd" {
		roots = destination + ".pub"
	}
	roots = Write(t, dir, roots, d.run(t, "trust", destination).ok(t))
	g := &guarded{d: d, destination: destination, name: name, dir: dir, home: d.guardHome(t, destination, name)}
	args := append([]string{"trust", destination, "--for", server, "--guard", "--roots-file", roots}, flags...)
	return g, d.run(t, args...).ok(t)
}

// start runs the guard until it says phrase.
func (g *guarded) start(t *testing.T, phrase string, flags ...string) *guarded {
	t.Helper()
	g.flags = append(g.flags, flags...)
	args := append([]string{"guard", "--home", string(g.home), "--dir", g.dir}, g.flags...)
	g.Process = Start(t, Command("mayfly", args...))
	awaitOutput(t, g.Process, phrase)
	return g
}

const upToDate = "the server is up to date"

// await waits until the CA lists the guard with each of the phrases.
func (g *guarded) await(t *testing.T, phrases ...string) {
	t.Helper()
	Eventually(t, "guard "+g.name, func() error {
		for line := range strings.Lines(g.d.run(t, "guard", "list", g.destination).ok(t)) {
			line = strings.Join(strings.Fields(line), " ")
			if strings.HasPrefix(line, g.name+" ") &&
				slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(line, p) }) {
				return fmt.Errorf("%q lacks one of %q", line, phrases)
			}
		}
		return nil
	})
}

func (d *deployment) guardedNginx(t *testing.T, name string, flags ...string) (*guarded, *Web) {
	t.Helper()
	g, config := d.prepareGuard(t, "api", name, "nginx", Dir(t))
	w := StartNginx(t, "", config)
	flags = append([]string{"--server", w.Address, "--reload", "kill -HUP " + w.PID(), "--check"}, flags...)
	g.start(t, upToDate, flags...).await(t, " 1 enforced")
	return g, w
}

func (d *deployment) guardedSSHD(t *testing.T, wrapped, hostCert bool) (*guarded, *SSHD) {
	t.Helper()
	g, config := d.prepareGuard(t, "host", "127.0.0.1", "sshd", Dir(t), fmt.Sprint("--host-cert=", hostCert))
	if !wrapped {
		config = regexp.MustCompile(`(?m)^ +(ExposeAuthInfo|ForceCommand) .*\n`).ReplaceAllString(config, "")
	}
	// sshd gives a command its own PATH, and the race detector a pause at exit.
	config = strings.Replace(config, "ForceCommand mayfly",
		"ForceCommand GORACE=atexit_sleep_ms=0 "+Program(t, "mayfly"), 1)
	hostKey := NewHostKey(t, g.dir)
	s := StartSSHD(t, hostKey, config)
	g.flags = []string{"--sshd-config", s.Config}
	if hostCert {
		g.flags = append(g.flags, "--host-cert", "--host-key", hostKey+".pub", "--reload", "kill -HUP "+s.PID())
	}
	g.start(t, upToDate).await(t, " 1 enforced")
	Must(os.Stat(filepath.Join(g.dir, "host.krl")))(t)
	return g, s
}

// guardedPolicy has one destination for each sort of server.
func guardedPolicy(t *testing.T, ttl string) string {
	t.Helper()
	return `
destinations:
  api: {kind: x509, hosts: [127.0.0.1, "*.test"]}
  proxy: {kind: x509}
  db: {kind: x509, protocol: postgres}
  host: {kind: ssh, hosts: [127.0.0.1]}
agents: {bot: {rate_limit: 100000/s}, forced: {}}
grants:
  - {name: tls, who: [bot], what: [api, proxy, db], how: {ttl: ` + ttl + `}}
  - {name: shell, who: [bot], what: [host], how: {ttl: ` + ttl + `, login: ` + Login(t) + `, extensions: [permit-pty]}}
  - {name: forced, who: [forced], what: [host],
     how: {login: ` + Login(t) + `, command: 'echo "forced, not $SSH_ORIGINAL_COMMAND"'}}
`
}
