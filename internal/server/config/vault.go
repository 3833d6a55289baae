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

// DefaultKVMount is where webhook secrets are unless an entry says otherwise.
const DefaultKVMount = "secret"

const serviceAccountToken = "/var/run/secrets/kubernetes.io/serviceaccount/token" //nolint:gosec // A path.

func (c *Config) readVault(v yamlfile.Value) *vault.Config {
	f := v.Fields("address!", "namespace", "ca_cert", "mount!", "auth!")
	cfg := &vault.Config{
		Address: f["address"].String(), Namespace: vaultPath(f["namespace"]), CACert: c.path(f["ca_cert"]), Mount: vaultPath(f["mount"]),
		RefusalsFile: filepath.Join(c.Dir, "vault-refusals.json"),
	}
	if u, err := url.Parse(cfg.Address); cfg.Address != "" && (err != nil || u.Host == "" || u.User != nil || u.Scheme != "https" && u.Scheme != "http") {
		f["address"].Errorf("this is not Vault's address; write a URL such as https://vault.internal:8200")
	}

	auth := f["auth"].Fields("token_env", "token_file", "approle", "kubernetes")
	if len(auth) != 1 {
		f["auth"].Errorf("auth takes one of token_env, token_file, approle and kubernetes")
	}
	cfg.Auth = vault.Auth{Method: vault.Token, Secret: secret.Source{Env: variable(auth["token_env"]), File: c.path(auth["token_file"])}}
	if v := auth["approle"]; v.Present() {
		f := v.Fields("mount", "role_id", "role_id_file", "secret_id_file", "secret_id_env")
		if f["role_id"].Present() == f["role_id_file"].Present() || f["secret_id_file"].Present() == f["secret_id_env"].Present() {
			v.Errorf("approle takes either role_id or role_id_file, and either secret_id_file or secret_id_env")
		}
		cfg.Auth = vault.Auth{
			Method: vault.AppRole, Mount: cmp.Or(vaultPath(f["mount"]), "approle"),
			Role:   secret.Source{Text: f["role_id"].String(), File: c.path(f["role_id_file"])},
			Secret: secret.Source{File: c.path(f["secret_id_file"]), Env: variable(f["secret_id_env"])},
		}
	}
	if v := auth["kubernetes"]; v.Present() {
		f := v.Fields("mount", "role!", "token_file")
		cfg.Auth = vault.Auth{
			Method: vault.Kubernetes, Mount: cmp.Or(vaultPath(f["mount"]), "kubernetes"),
			Role:   secret.Source{Text: f["role"].String()},
			Secret: secret.Source{File: cmp.Or(c.path(f["token_file"]), serviceAccountToken)},
		}
	}
	return cfg
}

func (c *Config) readKV(v yamlfile.Value, field string) *vault.KV {
	if c.Vault == nil {
		v.Errorf("this deployment has no Vault under keys; use {file: PATH} or {env: NAME}")
	}
	f := v.Fields("path!", "mount", "field")
	return &vault.KV{Mount: cmp.Or(vaultPath(f["mount"]), DefaultKVMount), Path: vaultPath(f["path"]), Field: cmp.Or(f["field"].String(), field)}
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
