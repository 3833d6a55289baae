// Package config reads mayfly.yaml, which says how a server runs.
package config

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/secret"
	"github.com/mayfly-ca/mayfly/internal/textfile"
	"github.com/mayfly-ca/mayfly/internal/vault"
	"github.com/mayfly-ca/mayfly/internal/yamlfile"
)

// Config is a deployment's settings, with every path made absolute.
type Config struct {
	Dir         string // the folder of the file
	TrustDomain string
	Listen      string
	Address     string // at which callers reach Listen
	Store       string

	// Exactly one of these is set.
	KeyFolder string
	Vault     *vault.Config

	Operators    map[string]string // key fingerprint → name
	Environments map[string]Environment

	// ReplaceUnsafeRoot comes from the command line; see [ca.Config].
	ReplaceUnsafeRoot bool
}

// An Environment is where one platform deployment's webhook secrets are.
type Environment struct{ Secrets []Secret }

// A Secret is in Vault if KV is set, and otherwise in its Source.
type Secret struct {
	secret.Source
	KV *vault.KV
}

func (s Secret) String() string {
	if s.KV != nil {
		return s.KV.String()
	}
	return s.Source.String()
}

// Load reads the file at path.
func Load(path string) (*Config, error) {
	source, err := textfile.ReadFile(path, yamlfile.MaxSize)
	if err != nil {
		return nil, fmt.Errorf("%w; `mayfly init DIR` writes DIR/mayfly.yaml", err)
	}
	return Parse(path, source)
}

// Parse reads source as the file at path.
func Parse(path string, source []byte) (*Config, error) {
	file, top, err := yamlfile.Parse(path, source)
	if err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	f := top.Fields("trust_domain!", "listen!", "address", "store!", "keys!", "operators!", "environments")
	c := &Config{Dir: dir, TrustDomain: trustDomain(f["trust_domain"]), Operators: map[string]string{}, Environments: map[string]Environment{}}
	c.readAddresses(f["listen"], f["address"])
	if strings.Contains(f["store"].String(), "://") {
		f["store"].Errorf("store is the path of an SQLite file, not a URL")
	}
	c.Store = c.path(f["store"])

	keys := f["keys"].Fields("folder", "vault")
	if len(keys) != 1 {
		f["keys"].Errorf("keys takes either folder or vault")
	}
	c.KeyFolder = c.path(keys["folder"])
	if keys["vault"].Present() {
		c.Vault = c.readVault(keys["vault"])
	}

	for name, v := range f["operators"].Entries() {
		key := v.Fields("key!")["key"]
		fingerprint := key.CallerKey()
		if other, taken := c.Operators[fingerprint]; taken && fingerprint != "" {
			key.Errorf("this is already the key of %s; run `mayfly keygen` for each operator", other)
		}
		c.Operators[fingerprint] = name.Name("an operator")
	}
	if len(c.Operators) == 0 {
		f["operators"].Errorf("with no operator nobody can apply a policy; add one with the key from `mayfly keygen`")
	}
	for name, v := range f["environments"].Entries() {
		c.Environments[name.Name("an environment")] = c.readEnvironment(v)
	}
	return c, file.Err()
}

// EnvironmentNames returns the names that a policy may use.
func (c *Config) EnvironmentNames() ca.Set {
	names := ca.Set{}
	for name := range c.Environments {
		names[name] = true
	}
	return names
}

// path reads a path, which is relative to the configuration's folder.
func (c *Config) path(v yamlfile.Value) string {
	path := v.String()
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(c.Dir, path)
}

func trustDomain(v yamlfile.Value) string {
	name := strings.ToLower(v.String())
	td, err := spiffeid.TrustDomainFromString(name)
	// X.509 parsers refuse a URI whose host has an empty label.
	if name != "" && (err != nil || len(name) > 255 || strings.Contains("."+td.Name()+".", "..")) {
		v.Errorf("%.80q cannot be a trust domain; write a name such as acme.example", name)
	}
	return td.Name()
}

func (c *Config) readAddresses(listen, address yamlfile.Value) {
	host := func(v yamlfile.Value) (text, host string) {
		text = strings.ToLower(v.String())
		host, port, err := net.SplitHostPort(text)
		if n, _ := strconv.Atoi(port); text != "" && (err != nil || n < 1 || n > 65535 || strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || r > '~' || r == '/' })) {
			v.Errorf("%.80q is not an address; write host:port, such as 127.0.0.1:7443", text)
			return "", "-"
		}
		if trimmed := strings.TrimSuffix(host, "."); trimmed != host {
			text = net.JoinHostPort(trimmed, port)
		}
		return text, host
	}
	var reached string
	c.Listen, reached = host(listen)
	if c.Address = c.Listen; address.Present() {
		c.Address, reached = host(address)
	}
	if ip, _ := netip.ParseAddr(reached); c.Address != "" && (reached == "" || ip.IsUnspecified()) {
		cmp.Or(address, listen).Errorf("callers cannot connect to %q; set address to the host:port at which they reach this server", c.Address)
	}
}

func (c *Config) readEnvironment(v yamlfile.Value) (env Environment) {
	secrets := v.Fields("secrets!")["secrets"]
	if secrets.Empty() {
		secrets.Errorf("this list is empty; add an entry such as {file: webhook.secret}")
	}
	for _, item := range secrets.List() {
		f := item.Fields("file", "env", "vault")
		if len(f) != 1 {
			item.Errorf("a secret is one of {file: PATH}, {env: NAME} and {vault: {path: PATH}}, and is never written here")
		}
		s := Secret{Source: secret.Source{File: c.path(f["file"]), Env: variable(f["env"])}}
		if strings.HasPrefix(f["file"].String(), "whsec_") {
			f["file"].Errorf("this looks like the secret itself; put it in a file, and give that file's path")
		}
		if f["vault"].Present() {
			s.KV = c.readKV(f["vault"])
		}
		env.Secrets = append(env.Secrets, s)
	}
	return env
}

// variable reads the name of an environment variable. People paste the secret
// in its place, so a mistake is not quoted.
func variable(v yamlfile.Value) string {
	name := v.String()
	if strings.Trim(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") != "" {
		v.Errorf("this must be the name of an environment variable, in capitals and with no $, and not its value")
	}
	return name
}
