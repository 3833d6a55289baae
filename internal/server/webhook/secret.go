package webhook

import (
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/mayfly-ca/mayfly/ca/pki"
)

const (
	secretPrefix = "whsec_"
	publicPrefix = "whpk_"
	minSecret    = 24
	maxSecret    = 64
)

// A Secret verifies the signatures of one scheme: v1 with an HMAC key, or v1a with an Ed25519 public key.
type Secret struct {
	mac    *standardwebhooks.Webhook
	public ed25519.PublicKey
}

// ParseSecret parses the prefix "whsec_" or "whpk_" followed by base64, in either alphabet and with or without
// padding. Its errors never quote the text.
func ParseSecret(text string) (Secret, error) {
	text = strings.TrimSpace(text)
	encoded, public := strings.CutPrefix(text, publicPrefix)
	if !public {
		encoded = strings.TrimPrefix(text, secretPrefix)
	}
	if err := commonMistake(text, encoded); err != nil {
		return Secret{}, err
	}
	encoding := base64.RawStdEncoding
	if strings.ContainsAny(encoded, "-_") {
		encoding = base64.RawURLEncoding
	}
	key, err := encoding.Strict().DecodeString(strings.TrimRight(encoded, "="))
	switch {
	case err != nil:
		return Secret{}, fmt.Errorf("what follows the prefix is not base64 (%w); copy the secret again, whole", err)
	case public:
		if _, err := pki.NewPublicKey(ed25519.PublicKey(key)); err != nil {
			return Secret{}, errors.New("what follows whpk_ is not the 32 bytes of an Ed25519 public key; " +
				"copy it again, whole")
		}
		return Secret{public: key}, nil
	case len(key) > maxSecret:
		return Secret{}, fmt.Errorf("the secret is too long: %d bytes, and the limit is %d; "+
			"check that it was not pasted twice", len(key), maxSecret)
	default:
		return macSecret(key)
	}
}

// commonMistake recognises what is often given in place of a secret. The argument encoded is text without its prefix.
func commonMistake(text, encoded string) error {
	switch {
	case encoded == "":
		return errors.New("the secret is empty; give the whsec_ value that the platform showed for this endpoint")
	case strings.HasPrefix(encoded, "sk-ant-"):
		return errors.New("this is an API or environment key (sk-ant-), with which you call the platform; " +
			"the platform signs with another, the endpoint's signing secret, which starts with whsec_. " +
			"Give that, or set raw: true for a sender of your own that really signs with this text")
	case strings.HasPrefix(text, "whsk_"):
		return errors.New("this is the sender's private key (whsk_), which the CA should never hold; " +
			"give its public key, which starts with whpk_")
	case strings.ContainsAny(text, " \t\r\n"):
		return errors.New("the secret has white space inside; " +
			"give one secret, on one line, and list any other by itself")
	case strings.ContainsAny(text, `"'`):
		return errors.New("the secret has quotes in it; remove them")
	case encoded == text:
		// Without the prefix, any long word would pass for base64 and become the wrong key.
		return errors.New("the secret does not start with whsec_ or whpk_; " +
			"give the whole value that the platform showed, and nothing before it")
	default:
		return nil
	}
}

// RawSecret takes the text itself as the HMAC key.
func RawSecret(text string) (Secret, error) { return macSecret([]byte(strings.TrimSpace(text))) }

func macSecret(key []byte) (Secret, error) {
	if len(key) < minSecret {
		return Secret{}, fmt.Errorf("the secret is too short: %d bytes, and the minimum is %d; copy it again, whole",
			len(key), minSecret)
	}
	mac, err := standardwebhooks.NewWebhookRaw(key)
	return Secret{mac: mac}, err
}

// FormatSecret writes key as a signing secret.
func FormatSecret(key []byte) string { return secretPrefix + base64.StdEncoding.EncodeToString(key) }
