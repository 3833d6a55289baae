package testbed

import (
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/hashicorp/vault/api"
)

// A Vault is a real, unsealed Vault with its storage in files, and a KV engine at "secret".
type Vault struct {
	*Process

	Address string
	CACert  string      // CACert is the path of Vault's certificate, if Vault serves TLS.
	Root    *api.Client // Root is a client with the root token.

	unsealKey string
}

// StartVault starts a Vault, on HTTPS if withTLS.
func StartVault(t TB, withTLS bool) *Vault {
	t.Helper()
	return startVault(t, withTLS, "disable_clustering = true\nstorage \"file\" {path = \".\"}")
}

// StartRaftVault starts a Vault with Raft storage, as in production, which takes a few seconds.
func StartRaftVault(t TB) *Vault {
	t.Helper()
	return startVault(t, true,
		"cluster_addr = \"https://CLUSTER\"\nstorage \"raft\" {\npath = \".\"\nperformance_multiplier = 1\n}")
}

func startVault(t TB, withTLS bool, storage string) *Vault {
	t.Helper()
	program, dir := Program(t, "vault"), Dir(t)
	address, _ := Address(t)
	cluster, _ := Address(t)
	v := &Vault{Address: "http://" + address}
	listener, cfg := "tls_disable = true", api.DefaultConfig()
	if withTLS {
		cert := NewServerCert(t, dir)
		v.Address, v.CACert = "https://"+address, cert.CertFile
		listener = fmt.Sprintf("tls_cert_file = %q\ntls_key_file = %q", cert.CertFile, cert.KeyFile)
		Check(t, cfg.ConfigureTLS(&api.TLSConfig{CACert: cert.CertFile}))
	}
	cmd := Command(program, "server", "-config", Write(t, dir, "vault.hcl",
		fmt.Sprintf("%s\napi_addr = %q\ndisable_mlock = true\ntelemetry {prometheus_retention_time = \"0s\"}\n"+
			"listener \"tcp\" {\naddress = %q\ncluster_address = %q\n%s\n}\n",
			strings.Replace(storage, "CLUSTER", cluster, 1), v.Address, address, cluster, listener)))
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir}
	v.Process = Start(t, cmd)

	cfg.Address, cfg.AgentAddress, cfg.MaxRetries = v.Address, "", 0
	v.Root = Must(api.NewClient(cfg))(t)
	v.Root.ClearNamespace()
	v.Await(t, func() error {
		keys, err := v.Root.Sys().Init(&api.InitRequest{SecretShares: 1, SecretThreshold: 1})
		if err == nil {
			v.unsealKey = keys.Keys[0]
			v.Root.SetToken(keys.RootToken)
		}
		return err
	})
	v.Unseal(t)
	v.Write(t, "sys/mounts/secret", map[string]any{"type": "kv", "options": map[string]string{"version": "2"}})
	return v
}

// Write writes to a path in Vault with the root token.
func (v *Vault) Write(t TB, path string, data map[string]any) *api.Secret {
	t.Helper()
	return Must(v.Root.Logical().Write(path, data))(t)
}

// PutKV stores fields under the mount "secret".
func (v *Vault) PutKV(t TB, path string, fields map[string]any) {
	t.Helper()
	// A new KV engine takes a moment before it accepts writes.
	Eventually(t, "the KV engine", func() error {
		_, err := v.Root.KVv2("secret").Put(t.Context(), path, fields)
		return err
	})
}

// Resume starts a Vault that was stopped, and unseals it.
func (v *Vault) Resume(t TB) {
	t.Helper()
	cmd := Command(v.Cmd.Path, v.Cmd.Args[1:]...)
	cmd.Dir, cmd.Env = v.Cmd.Dir, v.Cmd.Env
	v.Process = Start(t, cmd)
	_, address, _ := strings.Cut(v.Address, "://")
	v.AwaitListener(t, address)
	v.Unseal(t)
}

// Seal seals Vault.
func (v *Vault) Seal(t TB) {
	t.Helper()
	Check(t, v.Root.Sys().Seal())
}

// Unseal unseals Vault and waits until it works.
func (v *Vault) Unseal(t TB) {
	t.Helper()
	Must(v.Root.Sys().Unseal(v.unsealKey))(t)
	v.Await(t, func() error {
		health, err := v.Root.Sys().Health()
		if err == nil && (health.Sealed || health.Standby) {
			err = errors.New("not active yet")
		}
		return err
	})
}

// Prepare makes a deployment's mounts, and a Vault policy of the same name.
func (v *Vault) Prepare(t TB, mount, policy string) {
	t.Helper()
	v.Write(t, "sys/mounts/"+mount, map[string]any{"type": "transit"})
	v.Write(t, "sys/mounts/"+mount+"-state", map[string]any{"type": "kv"})
	Check(t, v.Root.Sys().PutPolicy(mount, policy))
}

// AppRole makes a role whose tokens have only the policy of the same name,
// and writes its ids where `mayfly init` expects them in dir. Vault's user lockout stays on.
func (v *Vault) AppRole(t TB, name, dir string, settings map[string]any) {
	t.Helper()
	mount := name + "-approle"
	if _, enabled := Must(v.Root.Sys().ListAuth())(t)[mount+"/"]; !enabled {
		v.Write(t, "sys/auth/"+mount, map[string]any{"type": "approle"})
	}
	role, path := map[string]any{"token_policies": name, "token_no_default_policy": true}, "auth/"+mount+"/role/"+name
	maps.Copy(role, settings)
	v.Write(t, path, role)
	Write(t, dir, "vault-role-id", fmt.Sprintln(Must(v.Root.Logical().Read(path + "/role-id"))(t).Data["role_id"]))
	Write(t, dir, "vault-secret-id", Secret(fmt.Sprint(v.Write(t, path+"/secret-id", nil).Data["secret_id"]))+"\n")
}

// Token makes a token that has one policy and no other.
func (v *Vault) Token(t TB, policy string, settings map[string]any) string {
	t.Helper()
	request := map[string]any{"policies": []string{policy}, "no_default_policy": true}
	maps.Copy(request, settings)
	return v.Write(t, "auth/token/create", request).Auth.ClientToken
}
