// Package config reads mayfly.yaml, which says how a server runs.
package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/keys/vault"
	"github.com/mayfly-ca/mayfly/internal/plumbing/textfile"
	"github.com/mayfly-ca/mayfly/internal/plumbing/yamlfile"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	"github.com/mayfly-ca/mayfly/internal/secret"
	"github.com/mayfly-ca/mayfly/internal/server/authn"
	"github.com/mayfly-ca/mayfly/internal/server/environment"
	"github.com/mayfly-ca/mayfly/internal/store"
)

// Config is a deployment's settings, with every path made absolute.
type Config struct {
	Dir            string // the folder of the file
	TrustDomain    string
	Listen         string
	Addresses      []string      // at which callers reach Listen, here and on other replicas
	Address        string        // the same, with commas between
	Store          secret.Source // the path of an SQLite file, or a URL of PostgreSQL's
	Metrics        string        // where that listener is; "" for none
	MaxConnections int

	// Exactly one of these is set.
	KeyFolder string
	Vault     *vault.Config

	HTTPS          *HTTPS // nil for no such listener
	TrustedProxies []netip.Prefix
	Announce       *Announce // nil for none
	Operators      policy.Principals
	Issuers        []authn.IssuerConfig
	Environments   map[string]environment.Config

	// ReplaceUnsafeRoot comes from the command line; see [ca.Config].
	ReplaceUnsafeRoot bool
}

// defaultMaxConnections is for each of the two listeners.
const defaultMaxConnections = 20_000

// HTTPS is the listener for JSON, webhooks and JWKS.
type HTTPS struct {
	Listen    string
	URL       string // at which callers reach it
	Cert, Key string // files; "" for the CA's own certificate
}

// Announce is the webhook that tells of each request for approval.
type Announce struct {
	URL, CACert string
	Secret      environment.Source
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
	f := top.Fields("trust_domain!", "listen!", "address", "https", "store!", "keys!", "operators!", "issuers", "environments", "trusted_proxies", "announce", "metrics", "max_connections")
	c := &Config{Dir: dir, TrustDomain: trustDomain(f["trust_domain"]), Environments: map[string]environment.Config{}}
	c.readAddresses(f["listen"], f["address"])
	if f["https"].Present() {
		c.readHTTPS(f["https"])
	}
	c.readStore(f["store"])
	c.Metrics = listener(f["metrics"])
	c.MaxConnections = cmp.Or(f["max_connections"].Int(1, 10_000_000), defaultMaxConnections)

	keys := f["keys"].Fields("folder", "vault")
	if len(keys) != 1 {
		f["keys"].Errorf("keys takes either folder or vault")
	}
	c.KeyFolder = c.path(keys["folder"])
	if keys["vault"].Present() {
		c.Vault = c.readVault(keys["vault"])
	}

	for name, v := range f["issuers"].Entries() {
		c.readIssuer(name, v)
	}
	for name, v := range f["operators"].Entries() {
		f := v.Fields("key", "issuer", "claims")
		p := policyfile.ReadPrincipal(policy.RoleOperator, name, v, f, c.PolicyOptions().Issuers)
		if other := c.Operators.ByKey(p.Key); other != nil && p.Key != "" {
			f["key"].Errorf("this is already the key of %s; run `mayfly keygen` for each operator", other.Name)
		}
		c.Operators = append(c.Operators, p)
	}
	if len(c.Operators) == 0 {
		f["operators"].Errorf("with no operator nobody can apply a policy; add one with the key from `mayfly keygen`")
	}
	for name, v := range f["environments"].Entries() {
		c.Environments[policyfile.ReadName(name, "an environment")] = c.readEnvironment(v)
	}
	c.TrustedProxies = f["trusted_proxies"].Networks()
	if f["announce"].Present() {
		f := f["announce"].Fields("url!", "secret!", "ca_cert")
		c.Announce = &Announce{URL: secureURL(f["url"]), CACert: c.path(f["ca_cert"]), Secret: c.readSource(f["secret"], "secret")}
	}
	return c, file.Err()
}

// PolicyOptions returns the names that a policy may use.
func (c *Config) PolicyOptions() policyfile.Options {
	opts := policyfile.Options{Environments: policy.Set{}, Issuers: policy.Set{}}
	for name := range c.Environments {
		opts.Environments[name] = true
	}
	for _, issuer := range c.Issuers {
		opts.Issuers[issuer.Name] = true
	}
	return opts
}

// URL returns what the issuer of each JWT starts with.
func (c *Config) URL() string {
	if c.HTTPS != nil {
		return c.HTTPS.URL
	}
	return "https://" + c.first()
}

// notAPath also knows a URL with a slip in it, and libpq's other form.
var notAPath = regexp.MustCompile(`(?i)://|^postgres(ql)?:|:.*@|\b(host|user|password|dbname) *=`)

func (c *Config) readStore(v yamlfile.Value) {
	if len(v.Flatten()) > 0 {
		f := v.Fields("env", "file")
		c.Store = secret.Source{Env: variable(f["env"]), File: c.path(f["file"])}
		if len(f) > 1 {
			v.Errorf("store takes either env or file")
		}
		return
	}
	if c.Store.Text = v.String(); notAPath.MatchString(c.Store.Text) {
		if err := store.CheckURL(c.Store.Text); err != nil {
			v.Errorf("%v; or name where the URL is, as in {env: DATABASE_URL}", err)
		}
	} else if c.Store.Text != "" {
		c.Store.Text = c.path(v)
	}
}

// Location returns where the store is. It may hold a password.
func (c *Config) Location() (string, error) {
	location, err := c.Store.Read()
	if err == nil && c.Store.Text == "" && !store.IsPostgres(location) {
		return "", fmt.Errorf("%s does not hold a URL that starts with postgres://; put the store's there", c.Store)
	}
	return location, err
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

// variable reads the name of an environment variable. People paste the secret
// in its place, so a mistake is not quoted.
func variable(v yamlfile.Value) string {
	name := v.String()
	if strings.Trim(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") != "" {
		v.Errorf("this must be the name of an environment variable, in capitals and with no $, and not its value")
	}
	return name
}
