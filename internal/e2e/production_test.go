package e2e

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// The page's bash blocks run in order, with its hosts moved to loopback and its paths into one folder.
func TestTheWayToProductionWorks(t *testing.T) {
	t.Parallel()
	v, pg, dir := StartVault(t, true), NewPostgres(t), Dir(t)
	// The administrator is no superuser, as on a managed service.
	pg.Start(t, "", "host mayfly mayfly 127.0.0.1/32 scram-sha-256\nlocal postgres admin trust", "admin")
	pg.SQL(t, "ALTER ROLE admin CREATEDB CREATEROLE")
	for _, folder := range []string{"/bin", "/conf.d", "/sshd_config.d"} {
		Check(t, os.Mkdir(dir+folder, 0o700))
	}
	app := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintln(w, "hello,", r.Header.Get("X-Agent"))
		}),
	}
	t.Cleanup(func() { _ = app.Close() })
	nginx, hostKey := StartNginx(t, "include "+dir+"/conf.d/*.conf;", ""), NewHostKey(t, dir)
	// No Match may reach past its file.
	sshd := StartSSHD(t, hostKey, "Include "+dir+"/sshd_config.d/*.conf\nPrintMotd no\n")
	Check(t, os.Chmod(Write(t, dir, "bin/systemctl",
		fmt.Sprintf("#!/bin/sh\ncase $2 in nginx) kill -HUP %s;; ssh) kill -HUP %s;; *) exit 1;; esac\n", nginx.PID(),
			sshd.PID())), 0o700))

	listen, _ := Address(t)
	https, _ := Address(t)
	web, webPort := Address(t)
	guard := fmt.Sprintf("exec mayfly guard --dir %s --host-key %s.pub --sshd-config %s", dir, hostKey, sshd.Config)
	// sshd gives a command its own PATH, and the race detector adds a pause at exit.
	const fixWrapper = "sed 's|ForceCommand |&GORACE=atexit_sleep_ms=0 '$(dirname $(command -v mayfly))'/|'"
	// Each line has a text of the tutorial, and what takes its place on this machine.
	here := strings.NewReplacer(
		"--listen :7443 --address ca.internal:7443", "--listen "+listen+" --https "+https,
		"https://vault.internal:8200", v.Address,
		"db.internal:5432", pg.Address,
		"billing.internal", "127.0.0.1",
		"build.internal", "127.0.0.1",
		"127.0.0.1:8080", serveOnLoopback(t, app),
		"127.0.0.1:443", web,
		"listen 443", "listen "+web,
		"port: 443", fmt.Sprint("port: ", webPort),
		"port: 22", fmt.Sprint("port: ", sshd.Port),
		"login: deploy", "login: "+Login(t),
		"ttl: 2m", "ttl: 10s",
		"/var/lib/", dir+"/",
		"/etc/nginx/", dir+"/",
		"/etc/ssh/", dir+"/",
		"mayfly guard --home", guard+" --home",
		"mayfly serve", "exec mayfly serve",
		"> billing-api.conf", "--roots-file "+dir+"/billing-api.pem > billing-api.conf",
		"> build-host.conf", "--roots-file "+dir+"/build-host.pub | "+fixWrapper+" > build-host.conf",
	).Replace
	env := []string{
		"PATH=" + dir + "/bin:" + os.Getenv("PATH"), "VAULT_ADDR=" + v.Address, "VAULT_CACERT=" + v.CACert,
		"VAULT_TOKEN=" + v.Root.Token(),
		"PGHOST=" + pg.Dir, fmt.Sprint("PGPORT=", pg.Port), "PGUSER=admin", "PGDATABASE=postgres",
	}

	operator := home(dir + "/mayfly/operator")
	var exports, printedByInit, logIn string
	for _, block := range blocks(t, top+"/docs/production.md", "bash") {
		script := exports + here(block)
		exports += strings.Join(regexp.MustCompile(`(?m)^export .*\n`).FindAllString(here(block), -1), "")
		switch {
		case strings.Contains(block, "mayfly serve"), strings.Contains(block, "mayfly guard --home"):
			cmd := Command("bash", "-euc", script)
			cmd.Dir, cmd.Env = dir, append(os.Environ(), env[0])
			said := "msg=serving"
			if strings.Contains(block, "guard") {
				said = "problem=" // It has written its files.
			}
			awaitOutput(t, Start(t, cmd), said)
		case strings.Contains(block, "mayfly init"):
			printedByInit = shell(t, dir, script, env...)
		case strings.HasPrefix(block, "vault "):
			Contains(t, strings.Join(commandsIn(printedByInit), ""), here(block))
			shell(t, dir, script, env...)
		case strings.Contains(block, "psql"):
			shell(t, dir, script, env...)
			passfile := Read(t, dir, "mayfly/pgpass")
			Secret(passfile[len(passfile)-49 : len(passfile)-1])
			for text, cause := range map[string]string{
				"":              "with the line " + pg.Address + ":mayfly:mayfly:PASSWORD",
				"*:*:*:*:wrong": "refused the password of mayfly",
			} {
				Write(t, dir, "mayfly/pgpass", text)
				mayfly(t, "", "serve", "--config", dir+"/mayfly/mayfly.yaml").exits(t, 1, cause)
			}
			Write(t, dir, "mayfly/pgpass", passfile)
		case strings.Contains(block, "mayfly run"):
			Eventually(t, "both guards", func() error {
				list := operator.run(t, "guard", "list").ok(t)
				if len(regexp.MustCompile(`(?m) 1 +enforced +generation 1, .* -$`).FindAllString(list, -1)) != 2 {
					return fmt.Errorf("%s", list)
				}
				return nil
			})
			logIn = script
			Contains(t, shell(t, dir, logIn, env[0]), "hello, CN=invoice-bot,OU=billing-api", "uid=")
		default:
			shell(t, dir, script, env[0])
		}
	}

	Contains(t, shell(t, dir, logIn, env[0]), "hello, CN=invoice-bot,OU=billing-api", "uid=")
	d := &deployment{home: operator}
	for _, destination := range []string{"billing-api", "build-host"} {
		Equal(t, "the generation that opened "+destination,
			d.records(t, "--destination", destination, "--outcome", "issued")[0].Generation, 2)
	}
	Equal(t, "the commands in the ledger", len(d.records(t, "--outcome", "verified")), 2)
	operator.run(t, "status").exits(t, 0, "Vault")
}
