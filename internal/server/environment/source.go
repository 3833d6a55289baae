package environment

import (
	"errors"
	"strings"

	"github.com/mayfly-ca/mayfly/internal/keys/vault"
	"github.com/mayfly-ca/mayfly/internal/secret"
	"github.com/mayfly-ca/mayfly/internal/secret/reload"
	"github.com/mayfly-ca/mayfly/internal/server/webhook"
)

// A Source is a secret's entry in mayfly.yaml. The secret is in Vault if KV is set, and otherwise in a file or a
// variable.
type Source struct {
	secret.Source

	KV  *vault.KV
	Raw bool // the text itself is the HMAC key
}

// Location returns where the secret is read from.
func (s Source) Location() reload.Source { return reload.Source{Local: s.Source, KV: s.KV} }

func (s Source) String() string { return s.Location().String() }

// ParseSigningSecret parses the source's text as a secret that signs webhooks.
func (s Source) ParseSigningSecret(text string) (webhook.Secret, error) {
	if !s.Raw {
		return webhook.ParseSecret(text)
	}
	if strings.HasPrefix(text, "whsec_") {
		return webhook.Secret{}, errors.New("a whsec_ secret is base64 of the key, not the key; remove raw: true")
	}
	return webhook.RawSecret(text)
}

// parseKey checks an environment key, and names the other secrets that are often given by mistake.
func parseKey(text string) (string, error) {
	isStray := func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\'' }
	switch {
	case strings.HasPrefix(text, "whsec_"):
		return "", errors.New("this is a signing secret (whsec_), with which the platform signs webhooks; " +
			"give the environment's key, which starts with sk-ant-oat")
	case strings.HasPrefix(text, "sk-ant-api"):
		return "", errors.New("this is an API key, which opens the whole workspace; " +
			"give the environment's own key, which starts with sk-ant-oat")
	case strings.ContainsFunc(text, isStray):
		return "", errors.New("the key has white space, quotes or other symbols in it; give it alone, on one line")
	default:
		return text, nil
	}
}
