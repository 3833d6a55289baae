package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// busyPostgres starts a PostgreSQL whose application logs in with a password, below the printed lines.
func busyPostgres(t *testing.T, p *Postgres, configuration string) {
	t.Helper()
	conf, hba, _ := strings.Cut(configuration, "## pg_hba.conf")
	p.Start(t, conf, "#"+hba+"\nhost all all 127.0.0.1/32 scram-sha-256\n", "bot")
	p.SQL(t, `CREATE ROLE app LOGIN PASSWORD 'app'; CREATE ROLE "all" LOGIN;
		CREATE ROLE tenants; CREATE ROLE acme LOGIN IN ROLE tenants`)
}

func TestPostgresInUseKeepsItsApplications(t *testing.T) {
	t.Parallel()
	const policy = `
destinations: {db: {kind: x509, protocol: postgres}}
agents: {bot: {}, odd: {}, tenant: {}, app: {}}
grants:
  - {name: plain, who: [bot], what: [db]}
  - {name: keyword, who: [odd], what: [db], how: {login: all}}
`
	const tenants = `  - {name: tenants, who: [tenant], what: [db], params: {t: {bind: "'acme'"}},
     how: {login: "{{t}}"}}`
	for name, flags := range map[string][]string{"named": nil, "group": {"--group", "tenants"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, roles := initFiles(t).serve(t).apply(t, policy), map[string]string{"bot": "bot", "odd": "all"}
			if flags != nil {
				d.apply(t, policy+tenants)
				roles["tenant"] = "acme"
			}
			p := NewPostgres(t)
			g, config := d.prepareGuard(t, "db", "db.test", "postgres", p.Dir, flags...)
			busyPostgres(t, p, config)
			for _, mode := range []string{"require", "prefer"} {
				out := Must(Run(exec.CommandContext(t.Context(), "psql", "-XAt",
					"-c", "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
					fmt.Sprintf("host=127.0.0.1 port=%d dbname=postgres user=app password=app sslmode=%s", p.Port,
						mode))))(t)
				Equal(t, "the application has TLS with sslmode="+mode, out, "t\n")
			}
			for agent, role := range roles {
				h, _ := d.agent(t, agent)
				Equal(t, "the role", Must(p.WhoAmI(t, role, h.issue(t, "db")))(t), role+"\n")
			}
			g.start(t, "guarding", "--server", p.Address, "--reload", "kill -HUP "+p.PID()).awaitReport(t, false, "")
		})
	}
}

func TestAGuardReportsAPostgresThatAsksEveryRoleForACertificate(t *testing.T) {
	t.Parallel()
	d, p := initFiles(t).serve(t).apply(t, guardedPolicy(t, "5m")), NewPostgres(t)
	g, config := d.prepareGuard(t, "db", "db.test", "postgres", p.Dir)
	const released = "hostssl all all all cert\n"
	busyPostgres(t, p, config+released)
	g.start(t, "guarding", "--server", p.Address, "--reload", "kill -HUP "+p.PID())
	g.awaitReport(t, false, "mayfly trust db --for postgres --guard")
	d.run(t, "status").exits(t, 0, "guard db.test of db reports")

	Write(t, p.Dir, "data/pg_hba.conf", "hostssl all bot all cert\n")
	p.Signal(syscall.SIGHUP)
	g.awaitReport(t, false, "")
}

func TestPostgresReadsAHostCertificateThroughItsGroup(t *testing.T) {
	t.Parallel()
	unit := Read(t, top, "packaging/mayfly-guard@.service")
	Contains(t, unit, "\nStateDirectory=mayfly-guard/%i\n")
	policy := strings.Replace(guardedPolicy(t, "5m"), "postgres}", "postgres, hosts: [127.0.0.1]}", 1)
	d := initFiles(t).serve(t).apply(t, policy)
	p, dir := NewPostgres(t), Dir(t)
	Check(t, os.Chmod(dir, 0o755))
	g, config := d.prepareGuard(t, "db", "127.0.0.1", "postgres", dir, "--host-cert")
	Check(t, os.Chmod(filepath.Join(dir, "db.pem"), 0o644))
	gid := Must(os.Stat(p.Dir))(t).Sys().(*syscall.Stat_t).Gid
	command := []string{
		"mayfly", "guard", "--home", string(g.home), "--dir", dir, "--server", p.Address, "--reload", "true",
		"--host-cert",
		"--host-cert-group",
	}
	mayfly(t, "", append(command[1:], "no-such-group")...).exits(t, 1, "--host-cert-group", "no-such-group")

	command = append(command, Must(user.LookupGroupId(fmt.Sprint(gid)))(t).Name)
	root := os.Geteuid() == 0
	if root { // The guard has only the capabilities that the unit leaves it.
		capabilities := regexp.MustCompile(`(?m)^CapabilityBoundingSet=(.*)`).FindStringSubmatch(unit)[1]
		set := "-all" + strings.NewReplacer("cap_", ",+", " ", "").Replace(strings.ToLower(capabilities))
		command = append([]string{Program(t, "setpriv"), "--bounding-set", set, "--inh-caps", "-all"}, command...)
	}
	awaitOutput(t, Start(t, Command(command[0], command[1:]...)), "cannot reach the server")
	key := Must(os.Stat(filepath.Join(dir, "db.server.pem")))(t)
	Equal(t, "the key's mode", key.Mode().Perm(), 0o640)
	Equal(t, "the key's group", key.Sys().(*syscall.Stat_t).Gid, gid)
	if root { // PostgreSQL takes a key that its group can read only if root owns it.
		busyPostgres(t, p, config)
		g.await(t, "generation 1, until")
	}
}

func TestThePrintedQueryListsWhoAGroupCatches(t *testing.T) {
	t.Parallel()
	d, p := initFiles(t).serve(t).apply(t, loginPolicy("db", "{{tenant}}")), NewPostgres(t)
	config := d.run(t, "trust", "db", "--for", "postgres", "--group", "Tenants").ok(t)
	Contains(t, config, "superuser", "--logins")
	p.Start(t, "", "local postgres admin trust", "admin")
	p.SQL(t, `CREATE ROLE "Tenants"; CREATE ROLE team IN ROLE "Tenants"; CREATE ROLE acme LOGIN IN ROLE team;
		ALTER ROLE admin CREATEROLE`)
	psql := func(query string) string {
		return Must(Run(Command("psql", "-XAtq", "-h", p.Dir, "-p", fmt.Sprint(p.Port), "-U", "admin", "-d", "postgres",
			"-c", query)))(t)
	}
	query := strings.ReplaceAll(regexp.MustCompile(`(?s)WITH RECURSIVE.*?;`).FindString(config), "#", "")
	Equal(t, "the members", psql(query), "acme\n")

	// From version 16 on, a role's creator is a member of it.
	psql("CREATE ROLE mine")
	isMember := psql(strings.Replace(query, "Tenants", "mine", 1)) == "admin\n"
	from16 := psql("SELECT current_setting('server_version_num')::int >= 160000") == "t\n"
	Equal(t, "the creator is listed", isMember, from16)
}
