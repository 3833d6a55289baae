// Package webhook signs and verifies deliveries as the Standard Webhooks specification describes. Start at
// [ParseSecret] and [Secrets.Verify]. It does not detect replays; the engine does.
package webhook

import (
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
)

// The limits on a delivery.
const (
	MaxBody = 4 << 20

	tolerance    = 5 * time.Minute // in either direction
	maxID        = 256
	maxSignature = 4096
	// Each v1a signature costs a pass over the body, and a sender needs two at most.
	maxAsymmetric = 4
)

// Sign returns the delivery that a sender with this secret would make.
func (s Secret) Sign(id string, at time.Time, body []byte) (engine.Delivery, error) {
	if s.mac == nil {
		return engine.Delivery{}, errors.New("a public key (whpk_) cannot sign; give a whsec_ secret")
	}
	signature, err := s.mac.Sign(id, at, body)
	timestamp := strconv.FormatInt(at.Unix(), 10)
	return engine.Delivery{ID: id, Timestamp: timestamp, Signature: signature, Body: body}, err
}

// Secrets are all the secrets that one environment accepts at once.
type Secrets []Secret

// Verify checks that one of the secrets signed d within the tolerance of now,
// and returns that secret's position, counted from 1.
func (secrets Secrets) Verify(d engine.Delivery, now time.Time) (int, error) {
	sent, err := WellFormed(d)
	if err != nil {
		return 0, err
	}
	for i, s := range secrets {
		if !s.signed(d) {
			continue
		}
		// Check the time only after the signature, because "stale" tells the caller that the delivery is genuine.
		if off := now.Sub(sent).Abs(); off > tolerance {
			const message = "the delivery's timestamp is %s away from the CA's clock, and 5m is the limit"
			return 0, ca.Errorf(ca.WebhookStale, message, off.Round(time.Second)).
				WithHint("verify deliveries as they arrive, and check the clocks")
		}
		return i + 1, nil
	}
	return 0, ca.Errorf(ca.WebhookForged, "no secret of this environment made that signature").
		WithHint("if the delivery should be genuine, pass its body byte for byte and check the environment's secrets")
}

func (s Secret) signed(d engine.Delivery) bool {
	if s.mac != nil {
		header := http.Header{
			"Webhook-Id":        {d.ID},
			"Webhook-Timestamp": {d.Timestamp},
			"Webhook-Signature": {d.Signature},
		}
		return s.mac.VerifyIgnoringTimestamp(d.Body, header) == nil
	}
	for entry := range strings.FieldsSeq(d.Signature) {
		encoded, isV1a := strings.CutPrefix(entry, "v1a,")
		if !isV1a {
			continue
		}
		signature, err := base64.StdEncoding.DecodeString(encoded)
		if err == nil && ed25519.Verify(s.public, append([]byte(d.ID+"."+d.Timestamp+"."), d.Body...), signature) {
			return true
		}
	}
	return false
}

func isUnprintable(r rune) bool { return r < ' ' || r > '~' }

// validID refuses dots. The signed text is id.timestamp.body, so with a dot in the id one signature could be valid
// for two different deliveries.
func validID(id string) bool {
	return id != "" && len(id) <= maxID && !strings.ContainsFunc(id, isUnprintable) && !strings.ContainsAny(id, " .")
}

// WellFormed makes the checks that need no secret, and returns the delivery's timestamp.
func WellFormed(d engine.Delivery) (time.Time, error) {
	seconds, err := strconv.ParseInt(d.Timestamp, 10, 40)
	var problem string
	switch {
	case !validID(d.ID):
		problem = fmt.Sprintf("the webhook-id must be 1 to %d printable ASCII characters, with no dot or space", maxID)
	case err != nil || strconv.FormatInt(seconds, 10) != d.Timestamp:
		problem = "the webhook-timestamp must be whole seconds since 1970"
	case d.Signature == "" || len(d.Signature) > maxSignature || strings.ContainsFunc(d.Signature, isUnprintable):
		problem = fmt.Sprintf("the webhook-signature must be 1 to %d printable ASCII characters", maxSignature)
	case strings.Count(d.Signature, "v1a,") > maxAsymmetric:
		problem = fmt.Sprintf("the webhook-signature has more than %d v1a signatures", maxAsymmetric)
	case len(d.Body) > MaxBody:
		problem = fmt.Sprintf("the body is larger than %d MiB", MaxBody>>20)
	default:
		return time.Unix(seconds, 0), nil
	}
	return time.Time{}, ca.Errorf(ca.WebhookMalformed, "%s", problem).
		WithHint("pass the three headers and the body exactly as they arrived")
}
