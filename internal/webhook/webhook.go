// Package webhook checks deliveries that were signed as Standard Webhooks
// specifies. Whether a delivery is the first of its id is for package ca to say.
package webhook

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/mayfly-ca/mayfly/ca"
)

// The limits on a delivery.
const (
	MaxBody   = 4 << 20
	Tolerance = 5 * time.Minute // in either direction

	maxID        = 256
	maxSignature = 4096
)

const (
	secretPrefix = "whsec_"
	minSecret    = 24
	maxSecret    = 64
)

// A Secret is a signing secret.
type Secret struct{ mac *standardwebhooks.Webhook }

// ParseSecret reads "whsec_" and base64 of either alphabet, padded or not.
// Its errors never quote the text.
func ParseSecret(text string) (Secret, error) {
	text = strings.TrimSpace(text)
	encoded := strings.TrimPrefix(text, secretPrefix)
	switch {
	case encoded == "":
		return Secret{}, errors.New("the secret is empty; give the whsec_ value that the platform showed for this endpoint")
	case strings.HasPrefix(encoded, "sk-ant-"):
		return Secret{}, errors.New("this is an API or environment key (sk-ant-), which calls the platform and signs nothing; give the endpoint's signing secret, which starts with whsec_")
	case strings.ContainsAny(text, " \t\r\n"):
		return Secret{}, errors.New("the secret has white space inside; give one secret, on one line, and list any other by itself")
	case strings.ContainsAny(text, `"'`):
		return Secret{}, errors.New("the secret has quotes in it; remove them")
	case encoded == text:
		// Without the prefix, any long word would pass for base64 and become the wrong key.
		return Secret{}, errors.New("the secret does not start with whsec_; give the whole value that the platform showed, and nothing before it")
	}
	encoding := base64.RawStdEncoding
	if strings.ContainsAny(encoded, "-_") {
		encoding = base64.RawURLEncoding
	}
	key, err := encoding.Strict().DecodeString(strings.TrimRight(encoded, "="))
	if err != nil {
		return Secret{}, fmt.Errorf("what follows whsec_ is not base64 (%w); copy the secret again, whole", err)
	}
	if len(key) < minSecret {
		return Secret{}, fmt.Errorf("the secret is too short: %d bytes, where %d are the least; copy it again, whole", len(key), minSecret)
	}
	if len(key) > maxSecret {
		return Secret{}, fmt.Errorf("the secret is too long: %d bytes, where %d are the most; check that it was not pasted twice", len(key), maxSecret)
	}
	mac, err := standardwebhooks.NewWebhookRaw(key)
	return Secret{mac}, err
}

// FormatSecret writes key as a signing secret.
func FormatSecret(key []byte) string { return secretPrefix + base64.StdEncoding.EncodeToString(key) }

// Sign returns the delivery that a sender with this secret would make.
func (s Secret) Sign(id string, at time.Time, body []byte) (ca.Delivery, error) {
	signature, err := s.mac.Sign(id, at, body)
	return ca.Delivery{ID: id, Timestamp: strconv.FormatInt(at.Unix(), 10), Signature: signature, Body: body}, err
}

// Secrets are those that one environment accepts at once.
type Secrets []Secret

// Verify checks that one of the secrets signed d within the tolerance of now,
// and returns which, from 1.
func (secrets Secrets) Verify(d ca.Delivery, now time.Time) (int, error) {
	sent, err := WellFormed(d)
	if err != nil {
		return 0, err
	}
	headers := http.Header{"Webhook-Id": {d.ID}, "Webhook-Timestamp": {d.Timestamp}, "Webhook-Signature": {d.Signature}}
	for i, s := range secrets {
		if s.mac.VerifyIgnoringTimestamp(d.Body, headers) != nil {
			continue
		}
		// Only now: "stale" tells the caller that the delivery is genuine.
		if off := now.Sub(sent).Abs(); off > Tolerance {
			return 0, ca.Errorf(ca.WebhookStale, "the delivery's timestamp is %s away from the CA's clock, and 5m is the limit", off.Round(time.Second)).
				WithHint("verify deliveries as they arrive, and check the clocks")
		}
		return i + 1, nil
	}
	return 0, ca.Errorf(ca.WebhookForged, "no secret of this environment made that signature").
		WithHint("if the delivery should be genuine, pass its body byte for byte and check the environment's secrets")
}

// WellFormed checks what needs no secret, and returns the time of sending.
func WellFormed(d ca.Delivery) (time.Time, error) {
	seconds, err := strconv.ParseInt(d.Timestamp, 10, 40)
	var problem string
	switch {
	// The signed text is id.timestamp.body, so a dot in the id would let one
	// signature stand for two deliveries.
	case d.ID == "" || len(d.ID) > maxID || strings.ContainsFunc(d.ID, func(r rune) bool { return r <= ' ' || r > '~' || r == '.' }):
		problem = fmt.Sprintf("the webhook-id must be 1 to %d printable ASCII characters, with no dot or space", maxID)
	case err != nil || strconv.FormatInt(seconds, 10) != d.Timestamp:
		problem = "the webhook-timestamp must be whole seconds since 1970"
	case d.Signature == "" || len(d.Signature) > maxSignature || strings.ContainsFunc(d.Signature, func(r rune) bool { return r < ' ' || r > '~' }):
		problem = fmt.Sprintf("the webhook-signature must be 1 to %d printable ASCII characters", maxSignature)
	case len(d.Body) > MaxBody:
		problem = fmt.Sprintf("the body is larger than %d MiB", MaxBody>>20)
	default:
		return time.Unix(seconds, 0), nil
	}
	return time.Time{}, ca.Errorf(ca.WebhookMalformed, "%s", problem).WithHint("pass the three headers and the body exactly as they arrived")
}
