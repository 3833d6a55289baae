package e2e

import (
	"bytes"
	"errors"
	"io/fs"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func issue(t *testing.T, c *client.Client, destination string) error {
	t.Helper()
	_, err := c.Issue(t.Context(), destination, Must(pemkey.GenerateP256())(t).Public())
	return err
}

// shortTokenLife is the longest that Vault lets a token from [shortTokens] live, however often it is renewed.
const shortTokenLife = 5 * time.Second

// shortTokens returns the settings of an AppRole whose tokens expire within a test.
func shortTokens() map[string]any {
	return map[string]any{"token_ttl": "3s", "token_max_ttl": shortTokenLife.String()}
}

func TestIssuingOutlastsManyVaultTokens(t *testing.T) {
	t.Parallel()
	v := StartVault(t, false)
	d := initVault(t, v, shortTokens()).serve(t).apply(t, simplePolicy(t))
	agent, _ := d.agent(t, "bot")
	c := agent.client(t)
	// The calls must go on for longer than three tokens can live.
	end := time.Now().Add(3*shortTokenLife + time.Second)
	for ; time.Now().Before(end); time.Sleep(25 * time.Millisecond) {
		Check(t, issue(t, c, "host"))
		Check(t, issue(t, c, "edge"))
	}
	d.run(t, "status").exits(t, 0, "ready", v.Address)
}

func TestAVaultOutageStopsOnlyWhatNeedsVault(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		begin, end func(*testing.T, *Vault)
		message    string
	}{
		"sealed": {
			func(t *testing.T, v *Vault) { v.Seal(t) },
			func(t *testing.T, v *Vault) { v.Unseal(t) },
			"Vault is sealed",
		},
		"hung": {
			func(_ *testing.T, v *Vault) { v.Signal(syscall.SIGSTOP) },
			func(_ *testing.T, v *Vault) { v.Signal(syscall.SIGCONT) },
			"no usable answer",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := StartVault(t, false)
			// The token runs out during the outage, too.
			d := initVault(t, v, shortTokens()).serve(t).apply(t, simplePolicy(t))
			agent, _ := d.agent(t, "bot")
			client := agent.client(t)
			Check(t, issue(t, client, "host"))

			c.begin(t, v)
			// A signal takes a moment to stop every thread of Vault.
			Eventually(t, "the start of the outage", func() error {
				if issue(t, client, "host") == nil {
					return errors.New("the key holder still signs")
				}
				return nil
			})
			end := time.Now().Add(shortTokenLife + time.Second)
			for ; time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
				Check(t, issue(t, client, "api")) // Its first certificate, too.
				for _, destination := range []string{"host", "edge"} {
					FailsWith(t, issue(t, client, destination), ca.KeysUnavailable, c.message)
				}
			}
			d.run(t, "status").exits(t, 1, "not ready", c.message, "remedy")
			wantHealth(t, d, "SERVING")

			c.end(t, v)
			for _, destination := range []string{"host", "edge", "api"} {
				Eventually(t, destination, func() error { return issue(t, client, destination) })
			}
			d.run(t, "status").exits(t, 0)
		})
	}
}

func TestWithVaultNoPrivateKeyOfTheCAIsOnDisk(t *testing.T) {
	t.Parallel()
	d := initVault(t, StartVault(t, false), nil).serve(t).apply(t, simplePolicy(t))
	agent, _ := d.agent(t, "bot")
	agent.issue(t, "api")
	agent.issue(t, "host")

	var found []string
	Check(t, filepath.WalkDir(d.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		// PEM, and how DER starts a P-256 and an Ed25519 private key.
		for _, sign := range []string{"PRIVATE KEY", "\x02\x01\x01\x04\x20", "\x2b\x65\x70\x04\x22\x04\x20"} {
			if bytes.Contains([]byte(Read(t, path)), []byte(sign)) {
				found = append(found, strings.TrimPrefix(path, d.dir))
			}
		}
		return nil
	}))
	if len(found) != 1 || found[0] != "/operator/identity.pem" {
		t.Fatalf("private keys in %v, want only the operator's own", found)
	}
}

func TestAnExportableRootIsRefused(t *testing.T) {
	t.Parallel()
	v := StartVault(t, false)
	d := initVault(t, v, nil).serve(t).apply(t, simplePolicy(t))
	agent, _ := d.agent(t, "bot")
	expose := func(destination string) {
		for _, r := range d.records(t, "--outcome", "changed") {
			if r.Event == "root.create" && r.Destination == destination {
				v.Write(t, "mayfly/keys/"+r.Details["key_name"]+"/config", map[string]any{"exportable": true})
			}
		}
	}
	expose("api")
	expose("host")
	d.run(t, "status").exits(t, 1, "api: the root key is exportable", "host: the root key is exportable")
	for range 2 {
		agent.run(t, "issue", "api", "--out", Dir(t)).exits(t, 1, "ROOT_UNSAFE")
		agent.run(t, "issue", "host", "--out", Dir(t)).exits(t, 1, "ROOT_UNSAFE")
		agent.issue(t, "edge")
		d.crash(t)
	}
}

func TestRestartsWithABadSecretIDLockNobodyOut(t *testing.T) {
	t.Parallel()
	d := initVault(t, StartVault(t, false), nil)
	good := Read(t, d.dir, "vault-secret-id")
	Write(t, d.dir, "vault-secret-id", "a-mistyped-secret-id")
	for range 7 {
		r := mayfly(t, "", "serve", "--config", d.config()).exits(t, 1, "Vault refused the CA's approle login")
		if strings.Contains(r.stderr, "a-mistyped-secret-id") {
			t.Fatalf("the secret id is in the error:\n%s", r.stderr)
		}
	}
	Write(t, d.dir, "vault-secret-id", good)
	d.serve(t)
}

func TestAVaultDeploymentNeverFallsBackToFiles(t *testing.T) {
	t.Parallel()
	v := StartVault(t, false)
	d := initVault(t, v, nil).serve(t)
	d.server.Stop(syscall.SIGTERM)
	v.Seal(t)
	mayfly(t, "", "serve", "--config", d.config()).exits(t, 1, "Vault is sealed")
	if _, err := os.Stat(filepath.Join(d.dir, "keys")); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("a key folder appeared: %v", err)
	}

	// Nor does a database take up with other keys.
	other := initFiles(t)
	Write(t, other.dir, "mayfly.db", Read(t, d.dir, "mayfly.db"))
	mayfly(t, "", "serve", "--config", other.config()).exits(t, 1, "restore the folder that belongs to this database")
}

// shell runs lines as a user would paste them.
func shell(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	cmd := Command("bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	return Must(Run(cmd))(t)
}

// commandsIn returns the indented lines of what a command printed.
func commandsIn(output string) (commands []string) {
	for line := range strings.Lines(output) {
		if command, ok := strings.CutPrefix(line, "  "); ok {
			commands = append(commands, command)
		}
	}
	return commands
}

func TestTheCommandsThatInitPrintsWork(t *testing.T) {
	t.Parallel()
	v := StartVault(t, true)
	admin := []string{"VAULT_ADDR=" + v.Address, "VAULT_CACERT=" + v.CACert, "VAULT_TOKEN=" + v.Root.Token()}
	for _, auth := range []string{"approle", "token", "token-file"} {
		dir := filepath.Join(Dir(t), "my ca's")
		address, _ := Address(t)
		https, _ := Address(t)
		printed := mayfly(t, "", "init", dir, "--listen", address, "--https", https, "--vault", v.Address,
			"--vault-ca-cert", v.CACert, "--vault-auth", auth, "--vault-mount", "by-"+auth).ok(t)
		commands := commandsIn(printed)
		n := len(commands) - 2 // The last two are for another terminal.
		commands[n-1] = "exec " + commands[n-1]
		cmd := Command("bash", "-euc", strings.Join(commands[:n], ""))
		cmd.Env = append(os.Environ(), admin...)
		awaitOutput(t, Start(t, cmd), "msg=serving")
		Contains(t, shell(t, dir, strings.Join(commands[n:], "")+"mayfly status"), "Policy version 1 is in force",
			"mount by-"+auth)
	}
}

func TestDevMakesItsOwnVaultMount(t *testing.T) {
	t.Parallel()
	v, dir := StartVault(t, false), Dir(t)
	dev := func() *Process {
		cmd := Command("mayfly", "dev", "--vault", "--dir", dir)
		cmd.Env = append(os.Environ(), "VAULT_ADDR="+v.Address, "VAULT_TOKEN="+v.Root.Token())
		p := Start(t, cmd)
		awaitOutput(t, p, "audit list")
		return p
	}
	p, operator := dev(), home(filepath.Join(dir, "operator"))
	Contains(t, shell(t, dir, strings.Join(commandsIn(p.Output()), "")), "issued", "verified")
	roots := operator.run(t, "trust", "billing-api").ok(t)
	if status := operator.run(t, "status").exits(t, 0, "mount mayfly-dev-"); strings.Contains(status.stdout, "remedy") {
		t.Errorf("a root token, which needs no renewal, is reported as a problem:\n%s", status.stdout)
	}

	p.Stop(syscall.SIGINT)
	dev()
	operator.run(t, "trust", "billing-api").exits(t, 0, roots)
	if strings.Contains(Read(t, dir, "mayfly.yaml"), v.Root.Token()) {
		t.Error("the token was written to mayfly.yaml")
	}
}

// vaultStepsOf runs init, and returns the commands that it printed for Vault's administrator.
func vaultStepsOf(t *testing.T, dir string, flags ...string) string {
	t.Helper()
	printed := mayfly(t, "", append([]string{"init", dir}, flags...)...).ok(t)
	forVault, _, _ := strings.Cut(printed, "Start the CA")
	return strings.Join(commandsIn(forVault), "")
}

func TestInitsStepsPrepareAnEmptyVaultInTheirNamespace(t *testing.T) {
	t.Parallel()
	v := StartVault(t, false)
	Check(t, v.Root.Sys().Unmount("secret"))
	target := Must(url.Parse(v.Address))(t)
	proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		if namespace := r.In.Header.Get("X-Vault-Namespace"); strings.Trim(namespace, "/") != "team/a" {
			t.Errorf("%s was sent to the namespace %q", r.In.URL.Path, namespace)
		}
		r.SetURL(target)
		r.Out.Header.Del("X-Vault-Namespace") // Only the paid edition has namespaces.
	}})
	defer proxy.Close()
	for _, auth := range []string{"kubernetes", "approle"} {
		dir := Dir(t)
		flags := []string{
			"--vault", proxy.URL, "--vault-namespace", "team/a", "--vault-auth", auth, "--vault-mount", auth,
		}
		// This Vault runs outside a cluster, so the steps are changed as their comment says.
		outside := "https://127.0.0.1:1 kubernetes_ca_cert=@" + NewServerCert(t, Dir(t)).CertFile
		steps := strings.Replace(vaultStepsOf(t, dir, flags...), "https://kubernetes.default.svc", outside, 1)
		shell(t, dir, steps, "VAULT_ADDR="+proxy.URL, "VAULT_TOKEN="+v.Root.Token())
	}
	differs(t, "the configuration of Kubernetes login", Must(v.Root.Logical().Read("auth/kubernetes/config"))(t), nil)
	v.PutKV(t, "approle/prod", map[string]any{"secret": "x"})
}

func TestReplicasWithABadSecretIDLockNobodyOut(t *testing.T) {
	t.Parallel()
	v := StartVault(t, false)
	d := &deployment{dir: Dir(t)}
	listen, _ := Address(t)
	https, _ := Address(t)
	steps := vaultStepsOf(t, d.dir, "--vault", v.Address, "--listen", listen, "--https", https)
	shell(t, d.dir, steps, "VAULT_ADDR="+v.Address, "VAULT_TOKEN="+v.Root.Token())
	for range 6 {
		replica := &deployment{dir: Dir(t)}
		Write(t, replica.dir, "mayfly.yaml", Read(t, d.config()))
		Write(t, replica.dir, "vault-role-id", Read(t, d.dir, "vault-role-id"))
		Write(t, replica.dir, "vault-secret-id", "a-mistyped-secret-id")
		replica.offline(t, "serve").exits(t, 1, "Vault refused the CA's approle login")
	}
	d.serve(t)
}
