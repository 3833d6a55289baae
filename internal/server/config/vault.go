package config

import (
	"cmp"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/mayfly-ca/mayfly/internal/keys/vault"
	"github.com/mayfly-ca/mayfly/internal/plumbing/yamlfile"
	"github.com/mayfly-ca/mayfly/internal/secret"
)

// DefaultKVMount is the mount of Vault's KV engine from which a secret is read, unless its entry names another.
const DefaultKVMount = "secret"

const serviceAccountToken = "/var/run/secrets/kubernetes.io/serviceaccount/token" //nolint:gosec // A path.

func (c *Config) readVault(v yamlfile.Value) *vault.Config {
	f := v.Fields("address!", "namespace", "ca_cert", "mount!", "auth!")
	cfg := &vault.Config{
		Address:      f["address"].String(),
		Namespace:    vaultPath(f["namespace"]),
		CACert:       c.path(f["ca_cert"]),
		Mount:        vaultPath(f["mount"]),
		RefusalsFile: filepath.Join(c.Dir, "vault-refusals.json"),
	}
	if cfg.Address != "" && !isHTTPURL(cfg.Address) {
		f["address"].Errorf("this is not Vault's address; write a URL such as https://vault.internal:8200")
	}
	cfg.Auth = c.readVaultAuth(f["auth"])
	return cfg
}

// isHTTPURL reports whether text is an HTTP or HTTPS URL that has a host and no user name or password.
func isHTTPURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Host != "" && u.User == nil && (u.Scheme == "https" || u.Scheme == "http")
}

func (c *Config) readVaultAuth(v yamlfile.Value) vault.Auth {
	methods := v.Fields("token_env", "token_file", "approle", "kubernetes")
	if len(methods) != 1 {
		v.Errorf("auth takes one of token_env, token_file, approle and kubernetes")
	}
	auth := vault.Auth{
		Method: vault.Token,
		Secret: secret.Source{Env: envName(methods["token_env"]), File: c.path(methods["token_file"])},
	}
	if v := methods["approle"]; v.Present() {
		f := v.Fields("mount", "role_id", "role_id_file", "secret_id_file", "secret_id_env")
		oneRoleID := f["role_id"].Present() != f["role_id_file"].Present()
		oneSecretID := f["secret_id_file"].Present() != f["secret_id_env"].Present()
		if !oneRoleID || !oneSecretID {
			v.Errorf("approle takes either role_id or role_id_file, and either secret_id_file or secret_id_env")
		}
		auth = vault.Auth{
			Method: vault.AppRole, Mount: cmp.Or(vaultPath(f["mount"]), "approle"),
			Role:   secret.Source{Text: f["role_id"].String(), File: c.path(f["role_id_file"])},
			Secret: secret.Source{File: c.path(f["secret_id_file"]), Env: envName(f["secret_id_env"])},
		}
	}
	if v := methods["kubernetes"]; v.Present() {
		f := v.Fields("mount", "role!", "token_file")
		auth = vault.Auth{
			Method: vault.Kubernetes, Mount: cmp.Or(vaultPath(f["mount"]), "kubernetes"),
			Role:   secret.Source{Text: f["role"].String()},
			Secret: secret.Source{File: cmp.Or(c.path(f["token_file"]), serviceAccountToken)},
		}
	}
	return auth
}

// readKV reads where a secret is in Vault's KV engine.
func (c *Config) readKV(v yamlfile.Value, defaultField string) *vault.KV {
	if c.Vault == nil {
		v.Errorf("this deployment has no Vault under keys; use {file: PATH} or {env: NAME}")
	}
	f := v.Fields("path!", "mount", "field")
	return &vault.KV{
		Mount: cmp.Or(vaultPath(f["mount"]), DefaultKVMount),
		Path:  vaultPath(f["path"]),
		Field: cmp.Or(f["field"].String(), defaultField),
	}
}

var pathSegments = regexp.MustCompile(`^\w[\w.-]*(/\w[\w.-]*)*$`)

// vaultPath reads a path that goes into URLs and into the Vault policy.
func vaultPath(v yamlfile.Value) string {
	text := v.String()
	path := strings.Trim(text, "/")
	if text != "" && !pathSegments.MatchString(path) {
		v.Errorf("%.80q is not a Vault path; use letters, digits, _ . and -, with / between segments", text)
	}
	return path
}
