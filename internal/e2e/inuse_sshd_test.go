package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// loginPolicy grants bot the first login at the destinations, and has one more grant for each other login.
func loginPolicy(destinations string, logins ...string) string {
	var policy strings.Builder
	policy.WriteString("destinations:\n  host: {kind: ssh}\n  db: {kind: x509, protocol: postgres}\n")
	policy.WriteString("agents:\n  bot: {}\n")
	agents := []string{"bot"}
	for i := range logins[1:] {
		agents = append(agents, fmt.Sprint("bot", i))
		fmt.Fprintf(&policy, "  bot%d: {}\n", i)
	}
	policy.WriteString("grants:\n")
	for i, login := range logins {
		params := ""
		if strings.Contains(login, "{{") {
			params = `params: {tenant: {assert: "value != 'root'"}}, `
		}
		fmt.Fprintf(&policy, "  - {name: g%d, who: [%s], what: [%s], %show: {login: %q}}\n",
			i, agents[i], destinations, params, login)
	}
	return policy.String()
}

// withMatchBlocks puts a server's own Match blocks before the printed ones.
func withMatchBlocks(config, blocks string) string {
	at := strings.Index(config, "\nMatch ")
	return config[:at] + "\n" + blocks + config[at:]
}

func TestSSHDInUseKeepsItsAdministrators(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, loginPolicy("host", "deploy"))

	// The administrator has a plain key, and a certificate from the company's own CA.
	plain, certified, company := NewHostKey(t, Dir(t)), NewHostKey(t, Dir(t)), NewHostKey(t, Dir(t))
	Must(Run(Command("ssh-keygen", "-s", company, "-I", "admin", "-n", Login(t), certified+".pub")))(t)
	check := func(name string, flags ...string) *SSHD {
		g, config := d.prepareGuard(t, "host", name, "sshd", Dir(t), flags...)
		config = withMatchBlocks(config, "Match User "+Login(t)+"\nAuthorizedKeysFile "+plain+".pub\n")
		s := StartSSHD(t, NewHostKey(t, g.dir), "TrustedUserCAKeys "+company+".pub\n"+config)
		// The guard has not run yet, so its revocation list is missing.
		for _, key := range []string{plain, certified} {
			Contains(t, Must(Run(s.Client(t, key, "echo $((6*7))")))(t), "42")
		}
		g.start(t, "guarding", "--sshd-config", s.Config).awaitReport(t, true, "")
		return s
	}
	const wrapper = "guard exec"
	settings := func(s *SSHD, account string) string {
		return Must(Run(Command("sshd", "-T", "-f", s.Config, "-C", "user="+account)))(t)
	}
	check("named")

	d.apply(t, loginPolicy("host", "agent-{{tenant}}"))
	Contains(t, settings(check("prefix"), "agent-acme"), wrapper)

	d.apply(t, loginPolicy("host", "{{tenant}}"))
	d.run(t, "trust", "host", "--for", "sshd").ok(t)
	s := check("list", "--logins", "acme,globex")
	Contains(t, settings(s, "globex"), wrapper)
	lacks(t, "the settings for daemon", settings(s, "daemon"), wrapper)
	s = check("group", "--group", "daemon")
	Contains(t, settings(s, "daemon"), wrapper)
	lacks(t, "the settings for nobody", settings(s, "nobody"), wrapper)
}

func TestNoPatternThatCanCatchAnAdministratorIsPrinted(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t)
	for _, login := range []string{"{{tenant}}", "r{{tenant}}", "{{tenant}}t", "ec2-{{tenant}}"} {
		d.apply(t, loginPolicy("host, db", login))
		d.run(t, "trust", "host", "--for", "sshd", "--guard").exits(t, 2, "prefix", "--logins", "--group")
		d.run(t, "trust", "db", "--for", "postgres").exits(t, 2, "--logins", "--group")
	}
	sshd := []string{"trust", "host", "--for", "sshd", "--guard"}
	d.run(t, append(sshd, "--group", "sudo")...).exits(t, 2, "administrators")
	d.run(t, append(sshd, "--group", "a\nMatch all")...).exits(t, 2, "cannot be")
	d.run(t, append(sshd, "--logins", "ec2-*")...).exits(t, 2, "cannot be")
	d.run(t, append(sshd, "--logins", "alice")...).exits(t, 2, "does not grant")
	d.run(t, "trust", "db", "--for", "nginx", "--group", "agents").exits(t, 2, "leave")
}

func TestAGuardOfSSHDChecksEveryLogin(t *testing.T) {
	t.Parallel()
	included := Write(t, Dir(t), "office.conf", "Match Address 192.0.2.0/24\n  ForceCommand /bin/sh\n")
	for name, c := range map[string]struct{ blocks, problem string }{
		"command":  {"Match User zz-last\nForceCommand /bin/sh\n", "ForceCommand"},
		"expose":   {"Match User zz-last\nExposeAuthInfo no\n", "ExposeAuthInfo"},
		"revoked":  {"Match User zz-last\nRevokedKeys /dev/null\n", "RevokedKeys"},
		"pattern":  {"Match User agent-acme\nForceCommand /bin/sh\n", "agent-acme"},
		"shut":     {"Match User agent-*\nTrustedUserCAKeys /dev/null\n", "shuts out"},
		"shutone":  {"Match User agent-acme\nTrustedUserCAKeys /dev/null\n", "agent-acme"},
		"address":  {"Include " + filepath.Dir(included) + "/*.conf\n", "office.conf line 2"},
		"harmless": {"Match User backup Address 192.0.2.0/24\nForceCommand /bin/sh\nMatch all\nX11Forwarding no\n", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			logins := []string{"agent-{{tenant}}", "zz-last"}
			if name == "command" { // Each login takes a run of sshd, so only one case has many.
				for i := range 33 {
					logins = append(logins, fmt.Sprint("user", i))
				}
			}
			d := initFiles(t).serve(t).apply(t, loginPolicy("host", logins...))
			g, config := d.prepareGuard(t, "host", name, "sshd", Dir(t))
			s := StartSSHD(t, NewHostKey(t, g.dir), withMatchBlocks(config, c.blocks))
			g.start(t, "guarding", "--sshd-config", s.Config).awaitReport(t, c.problem == "", c.problem)
		})
	}
}

func TestAChangeOfLoginsShowsUntilSSHDHasReloaded(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, loginPolicy("host", "deploy"))
	g, before := d.prepareGuard(t, "host", "build.test", "sshd", Dir(t))
	Contains(t, before, "PerSourcePenaltyExemptList")
	s := StartSSHD(t, NewHostKey(t, g.dir), before)
	g.start(t, upToDate, "--sshd-config", s.Config)

	d.apply(t, loginPolicy("host", "deploy", "release"))
	g.awaitReport(t, true, "`mayfly trust host --for sshd --guard --roots-file "+g.dir+"/host.pub`")
	after := d.run(t, "trust", "host", "--for", "sshd", "--guard", "--roots-file", g.dir+"/host.pub").ok(t)
	Write(t, "", s.Config, strings.Replace(Read(t, s.Config), before, after, 1))
	g.awaitReport(t, false, "the running sshd has not read")
	s.Signal(syscall.SIGHUP)
	g.awaitReport(t, true, "")
}

func TestAGuardReportsTheFirstReleasesSSHDConfiguration(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, loginPolicy("host", "deploy"))
	g, _ := d.prepareGuard(t, "host", "build.test", "sshd", Dir(t))
	digest := sha256.Sum256([]byte(g.dir + "/host.pub"))
	s := StartSSHD(t, NewHostKey(t, g.dir), fmt.Sprintf(`TrustedUserCAKeys %[1]s/host.pub
RevokedKeys %[1]s/host.krl
VersionAddendum ca-%[2]x
Match User deploy
    ExposeAuthInfo yes
    ForceCommand mayfly guard exec --socket %[1]s/host.sock
Match User *,!deploy
    TrustedUserCAKeys /dev/null
`, g.dir, digest[:4]))
	g.start(t, "guarding", "--sshd-config", s.Config).awaitReport(t, true, "mayfly trust host --for sshd --guard")
	d.run(t, "status").exits(t, 0, "guard build.test of host reports")
	d.run(t, "rotate", "host").ok(t) // The old configuration holds up no rotation.
}

// Where sshd is started by its first connection, its privilege separation directory is missing until then.
func TestAGuardNeedsNoPrivilegeSeparationDirectory(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, loginPolicy("host", "deploy"))
	g, config := d.prepareGuard(t, "host", "build.test", "sshd", Dir(t))
	s := StartSSHD(t, NewHostKey(t, g.dir), config)

	// In the guard's own mount namespace, the directory is one that sshd will not use.
	const hide = `for d in /run/sshd /var/empty; do [ ! -d $d ] || mount -t tmpfs -o mode=777 none $d; done; exec "$@"`
	hidden := []string{"--mount", "sh", "-ec", hide, "sh"}
	if os.Geteuid() != 0 {
		hidden = append([]string{"--map-root-user"}, hidden...)
	}
	_, err := Run(Command(Program(t, "unshare"), append(hidden, "sshd", "-T", "-f", s.Config)...))
	if !regexp.MustCompile("privilege separation directory|must be owned by root").MatchString(fmt.Sprint(err)) {
		t.Fatalf("sshd -T: got %v, want a failure because of its directory", err)
	}

	Start(t, Command("unshare", append(hidden,
		"mayfly", "guard", "--home", string(g.home), "--dir", g.dir, "--sshd-config", s.Config)...))
	if _, err := Run(Command("sshd", "-G", "-f", s.Config)); err != nil {
		g.awaitReport(t, false, "start sshd") // OpenSSH before 9.3 cannot do without the directory.
		return
	}
	g.awaitReport(t, true, "")
}

func TestApplyNamesTheServersThatAChangeOutdates(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, loginPolicy("host, db", "deploy"))
	d.guardHome(t, "host", "build.test")
	changed := Write(t, Dir(t), "policy.yaml", loginPolicy("host, db", "deploy", "release"))
	for _, flag := range []string{"--dry-run", "--yes"} {
		d.run(t, "policy", "apply", flag, changed).exits(t, 0,
			"build.test", "mayfly trust host --for sshd --guard", "mayfly trust db --for postgres",
			"--roots-file", "--host-cert")
	}
	sameLogins := Write(t, Dir(t), "policy.yaml", loginPolicy("host, db", "release", "deploy"))
	out := d.run(t, "policy", "apply", sameLogins).ok(t)
	lacks(t, "the output", out, "mayfly trust")
}

func TestAKeyThatTheSiteRevokedStaysOutOrIsReported(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, loginPolicy("host", Login(t)))
	revoked, good := NewHostKey(t, Dir(t)), NewHostKey(t, Dir(t))
	keys := Write(t, Dir(t), "authorized_keys", Read(t, revoked+".pub")+Read(t, good+".pub"))
	onlyMayfly := regexp.MustCompile(`(?m)^ +(Auth\w+|ExposeAuthInfo|ForceCommand) .*\n`)
	for _, name := range []string{"printed", "hidden", "both"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g, config := d.prepareGuard(t, "host", name, "sshd", Dir(t))
			if name != "printed" {
				config = onlyMayfly.ReplaceAllString(config, "")
			}
			if name == "both" {
				config = strings.Replace(config, "/host.krl\n", "/host.krl "+revoked+".pub\n", 1)
				if _, err := Run(Command("sshd", "-t", "-h", good, "-f",
					Write(t, g.dir, "trial", config))); err != nil {
					Contains(t, err.Error(), "line") // This sshd takes one file only, and says so.
					return
				}
			}
			config = "RevokedKeys " + revoked + ".pub\n" + config + "Match all\nAuthorizedKeysFile " + keys + "\n"
			s := StartSSHD(t, NewHostKey(t, g.dir), config)
			g.start(t, "guarding", "--sshd-config", s.Config)
			if name == "hidden" {
				g.awaitReport(t, true, revoked+".pub")
				return
			}
			g.awaitReport(t, true, "")
			_, err := Run(s.Client(t, revoked, "true"))
			Fails(t, err, "Permission denied")
			if _, err = Run(s.Client(t, good, "true")); name == "both" {
				Check(t, err)
			} else {
				Fails(t, err, "Permission denied")
			}
		})
	}
}

func TestAGuardReportsAGroupThatIsShutOut(t *testing.T) {
	t.Parallel()
	policy := strings.Replace(loginPolicy("host", "dae{{tenant}}"), "kind: ssh", "kind: ssh, hosts: [build.test]", 1)
	d := initFiles(t).serve(t).apply(t, policy)
	g, config := d.prepareGuard(t, "host", "build.test", "sshd", Dir(t), "--group", "daemon", "--host-cert")
	hostKey := NewHostKey(t, g.dir)
	s := StartSSHD(t, hostKey, withMatchBlocks(config, "Match User daemon\nTrustedUserCAKeys /dev/null\n"))
	g.start(t, "guarding", "--sshd-config", s.Config,
		"--host-cert", "--host-key", hostKey+".pub", "--reload", "kill -HUP "+s.PID())
	g.awaitReport(t, false, "the login daemon, which")
	g.awaitReport(t, false, "--guard --host-cert --roots-file "+g.dir)
}
