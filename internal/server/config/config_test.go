package config_test

import (
	"strings"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/internal/server/config"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

const key = "mfpub_MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEyjF2i8V_FDnpCsM4GkQAwi-" +
	"Tinq5NxyfTWNHKEnRR0LvjQxQvAFSexl0O_IJc3TwM2-s-zdRZ7MBmvn0E3LFwQ"

const good = `trust_domain: Acme.example
listen: 127.0.0.1:7443
store: mayfly.db
keys:
  vault:
    address: https://vault.internal:8200
    mount: mayfly/
    auth: {kubernetes: {role: ca}}
operators:
  admin: {key: ` + key + `}
environments:
  prod: {secrets: [{file: a}, {env: B}, {vault: {path: mayfly/prod}}]}
  staging:
    secrets: [{file: c, raw: true}]
    platform: {environment_id: env_1, key: {vault: {path: mayfly/staging}}}
https: {listen: ":443"}
issuers:
  ci: {url: "https://token.example", audience: mayfly}
`

func TestDefaults(t *testing.T) {
	c := Must(config.Parse("/etc/m/mayfly.yaml", []byte("\ufeff"+strings.ReplaceAll(good, "\n", "\r\n"))))(t)
	secrets := c.Environments["prod"].Secrets
	Equal(t, "the trust domain", c.TrustDomain, "acme.example")
	Equal(t, "the address", c.Address, "127.0.0.1:7443")
	Equal(t, "the URL", c.URL(), "https://127.0.0.1")
	Equal(t, "the store", c.Store.Text, "/etc/m/mayfly.db")
	Equal(t, "Vault's mount", c.Vault.Mount, "mayfly")
	Equal(t, "the mount for signing in", c.Vault.Auth.Mount, "kubernetes")
	Equal(t, "a secret in a file", secrets[0].File, "/etc/m/a")
	Equal(t, "a secret in Vault", secrets[2].String(), `field "secret" of Vault secret secret/mayfly/prod`)
	Equal(t, "the overlap", c.Environments["prod"].Overlap, time.Hour)
	Equal(t, "a token's longest lifetime", c.Issuers[0].MaxLifetime, 24*time.Hour)
	platform := c.Environments["staging"].Platform
	Equal(t, "the platform's URL", platform.URL, "https://api.anthropic.com")
	Equal(t, "the field of the platform's key", platform.Key.KV.Field, "key")
	Equal(t, "the time between sweeps", platform.SweepEvery, 5*time.Minute)
	Contains(t, c.Vault.Auth.Secret.File, "serviceaccount/token")
}

func TestAMistakeIsNamedWithItsLineAndRemedy(t *testing.T) {
	for _, c := range [][3]string{
		{"trust_domain", "trustdomain", `m.yaml:1: unknown key "trustdomain"; did you mean "trust_domain"?`},
		{"Acme.example", "acme.example.", "cannot be a trust domain"},
		{"Acme.example", "acme example", "cannot be a trust domain"},
		{"127.0.0.1:7443", "7443", "m.yaml:2: \"7443\" is not an address"},
		{"127.0.0.1:7443", "':7443'", "set address to"},
		{"127.0.0.1:7443", "0.0.0.0:7443", "set address to"},
		{"mayfly.db", "postgres://user:hunter2@db", "holds a password"},
		{"keys:", "keys:\n  folder: keys", "either folder or vault"},
		{"https://vault.internal:8200", "vault.internal:8200", "write a URL"},
		{"mayfly/\n", "'a\" {}'\n", "is not a Vault path"},
		{"{kubernetes: {role: ca}}", "{}", "auth takes one of"},
		{"{kubernetes: {role: ca}}", "{token: hunter2}", `unknown key "token"`},
		{"{kubernetes: {role: ca}}", "{token_env: hvs.hunter2}", "not its value"},
		{"{kubernetes: {role: ca}}", "{approle: {role_id: r}}", "either secret_id_file or secret_id_env"},
		{"{key: mfpub_", "{key: ", "not a caller's public key"},
		{"{file: a}", "whsec_hunter2", "is never written here"},
		{"{file: a}", "{file: whsec_hunter2}", "looks like the secret itself"},
		{"{env: B}", "{env: whsec_hunter2}", "not its value"},
		{"[{file: a}, {env: B}, {vault: {path: mayfly/prod}}]", "[]", "this list is empty"},
		{"{vault: {path: mayfly/staging}}", "sk-ant-hunter2", "is never written here"},
		{"{vault: {path: mayfly/staging}}", "{file: sk-ant-hunter2}", "looks like the secret itself"},
		{"env_1", "sk-ant-hunter2", "not an environment's id"},
		{"env_1,", "env_1, url: 'http://api.example',", "starts with https://"},
		{"mayfly/prod}}]}", "mayfly/prod}}], platform: {environment_id: env_1, key: {env: K}}}", "has this id too"},
		{`":443"`, "127.0.0.1:7443", "gRPC listens there"},
		{`":443"`, `":443", url: "https://ca.example/mayfly"`, "a URL with no path"},
		{`":443"`, `":443", cert: c.pem`, "both cert and key"},
		{", audience: mayfly", "", `lacks "audience"`},
		{"https://token.example", "http://token.example", "starts with https://"},
		{"https://token.example", "https://127.0.0.1/jwt/abc", "must not open the CA"},
		{"operators:", "operators:\n  all: {issuer: ci, claims: {aud: mayfly}}", "would fit everyone"},
		{"operators:", "operators:\n  all: {issuer: ci}", "or an issuer and claims"},
		{"operators:", "operators:\n  all: {issuer: cj, claims: {sub: a}}", `did you mean "ci"`},
	} {
		Contains(t, good, c[0])
		_, err := config.Parse("m.yaml", []byte(strings.Replace(good, c[0], c[1], 1)))
		Fails(t, err, c[2])
		if strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the message quotes a secret: %v", err)
		}
	}
}

func TestABlankValueIsOneMistake(t *testing.T) {
	for _, value := range []string{`"https://token.example"`, "mayfly.db"} {
		_, err := config.Parse("m.yaml", []byte(strings.Replace(good, value, `""`, 1)))
		Fails(t, err, "has no value")
		Equal(t, "lines in "+err.Error(), strings.Count(err.Error(), "\n"), 0)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(good)
	f.Fuzz(func(t *testing.T, source string) {
		c, err := config.Parse("m.yaml", []byte(source))
		if err != nil {
			Fails(t, err, "m.yaml")
			return
		}
		hasOneKeyHolder := (c.Vault == nil) != (c.KeyFolder == "")
		hasStore := c.Store.Text+c.Store.Env+c.Store.File != ""
		hasOperators := len(c.Operators) > 0 && c.Operators.ByKey("") == nil
		if !hasOneKeyHolder || !hasStore || !hasOperators || c.TrustDomain == "" || c.Address == "" {
			t.Fatalf("an incomplete configuration loaded: %+v", c)
		}
	})
}
