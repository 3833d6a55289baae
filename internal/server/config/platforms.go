package config

import (
	"cmp"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/plumbing/duration"
	"github.com/mayfly-ca/mayfly/internal/plumbing/fetch"
	"github.com/mayfly-ca/mayfly/internal/plumbing/yamlfile"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	"github.com/mayfly-ca/mayfly/internal/secret"
	"github.com/mayfly-ca/mayfly/internal/server/authn"
	"github.com/mayfly-ca/mayfly/internal/server/environment"
	"github.com/mayfly-ca/mayfly/internal/server/platform"
)

const (
	defaultOverlap    = time.Hour
	defaultSweepEvery = 5 * time.Minute
)

func (c *Config) readEnvironment(v yamlfile.Value) environment.Config {
	f := v.Fields("secrets!", "overlap", "platform")
	env := environment.Config{Overlap: defaultOverlap}
	if f["overlap"].Present() {
		env.Overlap = f["overlap"].Duration(0, 7*duration.Day)
	}
	if f["secrets"].Empty() {
		f["secrets"].Errorf("this list is empty; add an entry such as {file: webhook.secret}")
	}
	for _, item := range f["secrets"].List() {
		env.Secrets = append(env.Secrets, c.readSource(item, "secret", "raw"))
	}
	if f["platform"].Present() {
		env.Platform = c.readPlatform(f["platform"])
	}
	return env
}

func (c *Config) readPlatform(v yamlfile.Value) *environment.Platform {
	f := v.Fields("environment_id!", "key!", "url", "ca_cert", "sweep_every")
	p := &environment.Platform{
		URL:           strings.TrimSuffix(cmp.Or(secureURL(f["url"]), platform.DefaultURL), "/"),
		CACert:        c.path(f["ca_cert"]),
		EnvironmentID: f["environment_id"].String(),
		Key:           c.readSource(f["key"], "key"),
		SweepEvery:    cmp.Or(f["sweep_every"].Duration(time.Second, duration.Day), defaultSweepEvery),
	}
	malformed := p.EnvironmentID != "" && !protocol.ValidPlatformID(p.EnvironmentID)
	isAPIKey := strings.HasPrefix(p.EnvironmentID, "sk-ant-")
	if malformed || isAPIKey {
		f["environment_id"].Errorf("this is not an environment's id; write one such as env_011CZkZ9")
	}
	for name, other := range c.Environments {
		if other.Platform != nil && other.Platform.EnvironmentID == p.EnvironmentID {
			f["environment_id"].Errorf("environment %s has this id too, "+
				"so one session on the platform could get two sessions in Mayfly; keep one", name)
		}
	}
	return p
}

// readSource reads where a secret is kept. DefaultField is for a secret in Vault whose entry names no field.
// MoreKeys lists further keys that the entry may have.
func (c *Config) readSource(v yamlfile.Value, defaultField string, moreKeys ...string) environment.Source {
	f := v.Fields(append([]string{"file", "env", "vault"}, moreKeys...)...)
	s := environment.Source{
		Source: secret.Source{File: c.path(f["file"]), Env: envName(f["env"])},
		Raw:    f["raw"].Bool(),
	}
	delete(f, "raw")
	if len(f) != 1 {
		v.Errorf("a secret is one of {file: PATH}, {env: NAME} and {vault: {path: PATH}}, and is never written here")
	}
	if path := f["file"].String(); strings.HasPrefix(path, "whsec_") || strings.HasPrefix(path, "sk-ant-") {
		f["file"].Errorf("this looks like the secret itself; put it in a file, and give that file's path")
	}
	if f["vault"].Present() {
		s.KV = c.readKV(f["vault"], defaultField)
	}
	return s
}

func (c *Config) readIssuer(name, v yamlfile.Value) {
	f := v.Fields("url!", "audience!", "jwks_url", "jwks_file", "ca_cert", "max_lifetime", "trust_email")
	issuer := authn.IssuerConfig{
		Name:        policyfile.ReadName(name, "an issuer"),
		URL:         secureURL(f["url"]),
		Audience:    f["audience"].String(),
		JWKSURL:     secureURL(f["jwks_url"]),
		JWKSFile:    c.path(f["jwks_file"]),
		CACert:      c.path(f["ca_cert"]),
		MaxLifetime: cmp.Or(f["max_lifetime"].Duration(time.Minute, 31*duration.Day), duration.Day),
		TrustEmail:  f["trust_email"].Bool(),
	}
	if issuer.JWKSURL != "" {
		f["jwks_file"].Errorf("the keys come from either jwks_url or jwks_file; remove one")
	}
	if strings.HasPrefix(issuer.URL, c.URL()+engine.JWTPath) {
		f["url"].Errorf("this is one of this CA's own destinations, " +
			"whose credentials must not open the CA; remove it")
	}
	for _, other := range c.Issuers {
		if other.URL == issuer.URL && other.Audience == issuer.Audience {
			v.Errorf("issuer %s has the same url and audience; keep one", other.Name)
		}
	}
	c.Issuers = append(c.Issuers, issuer)
}

func secureURL(v yamlfile.Value) string {
	if text := v.String(); text != "" && !fetch.Secure(text) {
		v.Errorf("this must be a URL that starts with https://, or with http:// on loopback")
	}
	return v.String()
}
