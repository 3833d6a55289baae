// Package deploy writes the files of a new deployment, as `mayfly init` does. Start at [Init].
package deploy

import (
	"bytes"
	"crypto"
	"crypto/rand"
	_ "embed" // For the two files below.
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"text/template"

	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/home"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/keys/vault"
	"github.com/mayfly-ca/mayfly/internal/plumbing/atomicfile"
	"github.com/mayfly-ca/mayfly/internal/server/config"
	"github.com/mayfly-ca/mayfly/internal/server/webhook"
)

// The names in a deployment's folder.
const (
	ConfigFile      = "mayfly.yaml"
	PolicyFile      = "policy.yaml"
	VaultPolicyFile = "vault-policy.hcl"
	WebhookFile     = "webhook.secret"
	OperatorHome    = "operator"
)

var (
	//go:embed mayfly.yaml.tmpl
	configTemplate string
	//go:embed policy.yaml
	examplePolicy []byte
)

// Options describe a deployment.
type Options struct {
	TrustDomain, Listen, Address string
	HTTPS                        string // the address of the HTTPS listener; "" for none
	Store                        string // a PostgreSQL URL; "" for SQLite
	Vault                        *Vault // nil for keys in files
	// Dev adds an environment "dev" with a secret of its own, and keeps a new folder out of git.
	Dev bool
}

// Vault describes a deployment's Vault.
type Vault struct {
	Address, Namespace, CACert, Mount string
	Auth                              string // token, token-file, approle or kubernetes
}

// VaultName returns the name of the Vault policy and role that go with a mount.
func VaultName(mount string) string { return strings.ReplaceAll(strings.Trim(mount, "/"), "/", "-") }

// appRoleMount returns the path of a deployment's own AppRole method. Vault's lockout is
// switched off there, which on a shared mount would also affect other programs.
func appRoleMount(mount string) string { return VaultName(mount) + "-approle" }

// Init writes a deployment into dir and returns its configuration. It replaces
// no file, and writes mayfly.yaml last, so after a failure it can run again.
func Init(dir string, opts Options) (*config.Config, error) {
	path := filepath.Join(dir, ConfigFile)
	if _, err := os.Stat(path); err == nil {
		return nil, fmt.Errorf("%s exists already; edit it, or choose another folder", path)
	}
	// Check the options with a throwaway key before anything is written.
	throwaway, err := pemkey.GenerateP256()
	if err != nil {
		return nil, err
	}
	if _, _, err := opts.render(path, throwaway); err != nil {
		return nil, err
	}
	entries, _ := os.ReadDir(dir)
	wasEmpty := len(entries) == 0
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	key, err := home.Dir(filepath.Join(dir, OperatorHome)).EnsureKey()
	if err != nil {
		return nil, err
	}
	text, cfg, err := opts.render(path, key)
	if err != nil {
		return nil, err
	}

	files := map[string][]byte{PolicyFile: examplePolicy}
	if cfg.Vault != nil {
		files[VaultPolicyFile] = []byte(vault.Policy(cfg.Vault.Mount, config.DefaultKVMount))
	}
	if opts.Dev {
		secret := make([]byte, 32)
		_, _ = rand.Read(secret) // It never fails.
		files[WebhookFile] = []byte(webhook.FormatSecret(secret) + "\n")
		if wasEmpty {
			files[".gitignore"] = []byte("*\n")
		}
	}
	for name, content := range files {
		err := atomicfile.Create(filepath.Join(dir, name), content, 0o600)
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
	return cfg, atomicfile.Create(path, text, 0o600)
}

// render returns the text of mayfly.yaml, and the configuration that the text parses to.
func (o Options) render(path string, operator crypto.Signer) ([]byte, *config.Config, error) {
	operatorKey, err := pki.NewPublicKey(operator.Public())
	if err != nil {
		return nil, nil, err
	}
	funcs := template.FuncMap{"quote": strconv.Quote, "vaultName": VaultName, "appRoleMount": appRoleMount}
	t, err := template.New("").Funcs(funcs).Parse(configTemplate)
	if err != nil {
		return nil, nil, err
	}
	var text bytes.Buffer
	if err := t.Execute(&text, map[string]any{"O": o, "OperatorKey": operatorKey}); err != nil {
		return nil, nil, err
	}
	cfg, err := config.Parse(path, text.Bytes())
	if err != nil {
		return nil, nil, fmt.Errorf("nothing was written, "+
			"because these options make a configuration that does not load:\n%w", err)
	}
	return text.Bytes(), cfg, nil
}

// PinOperator writes the CA's address and pins into the operator's home that [Init] created. The pins are known only
// once the server has started and created its root.
func PinOperator(cfg *config.Config, pins []string) error {
	h := home.Dir(filepath.Join(cfg.Dir, OperatorHome))
	key, err := h.Key()
	if errors.Is(err, fs.ErrNotExist) {
		return nil // The home was moved elsewhere, as it should be in production.
	}
	if err != nil {
		return err
	}
	public, err := pki.NewPublicKey(key.Public())
	if err != nil {
		return err
	}
	if cfg.Operators.ByKey(public.Fingerprint()) == nil {
		return nil // The home's key is no longer an operator's.
	}
	return h.SetServer(home.Server{Address: cfg.Address, Pins: pins})
}
