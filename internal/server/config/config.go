// Package config reads mayfly.yaml, which says how a server runs: its listeners, store, keys, operators, OIDC issuers
// and environments. Start reading at [Parse]. docs/config.md describes each setting.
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
	Dir            string // This is the folder that holds the file.
	TrustDomain    string
	Listen         string        // The gRPC listener binds to this address.
	Addresses      []string      // Callers reach the gRPC listener at these, on this server and on other replicas.
	Address        string        // This is Addresses joined by commas.
	Store          secret.Source // This gives the path of an SQLite file, or a PostgreSQL URL.
	Metrics        string        // The metrics listener binds to this address. It is "" if there is none.
	MaxConnections int

	// Exactly one of these is set.
	KeyFolder string
	Vault     *vault.Config

	HTTPS          *HTTPS // This is nil if there is no HTTPS listener.
	TrustedProxies []netip.Prefix
	Announce       *Announce // This is nil if requests for approval are not announced.
	Operators      policy.Principals
	Issuers        []authn.IssuerConfig
	Environments   map[string]environment.Config

	// ReplaceUnsafeRoot comes from the command line; see [engine.Config].
	ReplaceUnsafeRoot bool
}

// defaultMaxConnections applies to the gRPC listener and to the HTTPS listener separately.
const defaultMaxConnections = 20_000

// HTTPS is the listener for JSON, webhooks and JWKS.
type HTTPS struct {
	Listen    string
	URL       string // Callers reach the listener at this URL.
	Cert, Key string // These are paths. If they are "", the listener serves the CA's own certificate.
}

// Announce is the webhook that the CA calls for each request for approval.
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
	f := top.Fields(
		"trust_domain!", "listen!", "address", "https", "store!", "keys!", "operators!",
		"issuers", "environments", "trusted_proxies", "announce", "metrics", "max_connections",
	)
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
	c.readOperators(f["operators"])
	for name, v := range f["environments"].Entries() {
		c.Environments[policyfile.ReadName(name, "an environment")] = c.readEnvironment(v)
	}
	c.TrustedProxies = f["trusted_proxies"].Networks()
	if f["announce"].Present() {
		c.Announce = c.readAnnounce(f["announce"])
	}
	return c, file.Err()
}

// readOperators needs the issuers to have been read.
func (c *Config) readOperators(operators yamlfile.Value) {
	issuers := c.PolicyOptions().Issuers
	for name, v := range operators.Entries() {
		f := v.Fields("key", "issuer", "claims")
		p := policyfile.ReadPrincipal(policy.RoleOperator, name, v, f, issuers)
		if other := c.Operators.ByKey(p.Key); other != nil && p.Key != "" {
			f["key"].Errorf("this is already the key of %s; run `mayfly keygen` for each operator", other.Name)
		}
		c.Operators = append(c.Operators, p)
	}
	if len(c.Operators) == 0 {
		operators.Errorf("with no operator nobody can apply a policy; add one with the key from `mayfly keygen`")
	}
}

func (c *Config) readAnnounce(v yamlfile.Value) *Announce {
	f := v.Fields("url!", "secret!", "ca_cert")
	return &Announce{
		URL:    secureURL(f["url"]),
		CACert: c.path(f["ca_cert"]),
		Secret: c.readSource(f["secret"], "secret"),
	}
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

// URL returns the CA's public URL, which is the start of the iss claim of each JWT.
func (c *Config) URL() string {
	if c.HTTPS != nil {
		return c.HTTPS.URL
	}
	return "https://" + c.firstAddress()
}

// notAPath matches a store that is meant for PostgreSQL: a URL, even a mistyped one, or libpq's key=value form.
var notAPath = regexp.MustCompile(`(?i)://|^postgres(ql)?:|:.*@|\b(host|user|password|dbname) *=`)

func (c *Config) readStore(v yamlfile.Value) {
	if len(v.Flatten()) > 0 {
		f := v.Fields("env", "file")
		c.Store = secret.Source{Env: envName(f["env"]), File: c.path(f["file"])}
		if len(f) > 1 {
			v.Errorf("store takes either env or file")
		}
		return
	}
	c.Store.Text = v.String()
	if notAPath.MatchString(c.Store.Text) {
		if err := store.CheckURL(c.Store.Text); err != nil {
			v.Errorf("%v; or name where the URL is, as in {env: DATABASE_URL}", err)
		}
	} else if c.Store.Text != "" {
		c.Store.Text = c.path(v)
	}
}

// Location returns the store's path or URL, which may hold a password.
func (c *Config) Location() (string, error) {
	location, err := c.Store.Read()
	if err == nil && c.Store.Text == "" && !store.IsPostgres(location) {
		return "", fmt.Errorf("%s does not hold a URL that starts with postgres://; "+
			"put the store's URL there", c.Store)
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
	hasEmptyLabel := strings.Contains("."+td.Name()+".", "..")
	if name != "" && (err != nil || len(name) > 255 || hasEmptyLabel) {
		v.Errorf("%.80q cannot be a trust domain; write a name such as acme.example", name)
	}
	return td.Name()
}

// envName reads the name of an environment variable. The message for a mistake does not quote the text, because people
// paste the secret itself here.
func envName(v yamlfile.Value) string {
	name := v.String()
	if strings.Trim(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") != "" {
		v.Errorf("this must be the name of an environment variable, in capitals and with no $, and not its value")
	}
	return name
}
