package testbed

import (
	"regexp"
	"strings"
	"sync"
)

var (
	secrets sync.Map
	// secretForms matches Mayfly's tokens, Vault's tokens, webhook secrets, platform keys, signed JWTs and private
	// keys.
	secretForms = regexp.MustCompile(`mftok_[\w-]{20}|hv[sb]\.[\w-]{20}|whsec_[\w+/-]{20}|sk-ant-[\w-]{12}|` +
		`eyJ[\w-]+\.eyJ[\w-]+\.[\w-]{40}|PRIVATE KEY-----\s`)
)

// Secret registers a secret that no pattern would recognise, so that [NoSecrets] looks for it. It returns the secret.
func Secret(text string) string {
	secrets.Store(text, true)
	return text
}

// NoSecrets fails the test if text, which is a log, an error or a ledger, contains a secret.
func NoSecrets(t TB, what, text string) {
	t.Helper()
	found := secretForms.FindString(text)
	for key := range secrets.Range {
		if secret, _ := key.(string); strings.Contains(text, secret) {
			found = secret
		}
	}
	if found != "" {
		at := strings.Index(text, found)
		t.Fatalf("a secret is in %s: %q", what, text[max(0, at-100):at+len(found)])
	}
}
