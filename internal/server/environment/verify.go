package environment

import (
	"context"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/server/webhook"
)

// refreshTimeout is how long a delivery waits for the secrets to be read again.
const refreshTimeout = 2 * time.Second

// verify returns which secret signed a delivery. If no known secret did, it reads the secrets again before it refuses.
// The secret may be new, and a sender gives up after three tries, so the next periodic read could come too late.
func (e *Environment) verify(ctx context.Context, d engine.Delivery, now time.Time) (engine.SignedBy, error) {
	signer, err := e.verifyWithCached(d, now)
	if ca.ReasonOf(err) != ca.WebhookForged {
		return signer, err
	}
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	refreshErr := e.refresh(ctx)
	signer, err = e.verifyWithCached(d, now)
	if ca.ReasonOf(err) == ca.WebhookForged && refreshErr != nil {
		const message = "no secret that the CA holds made that signature, and it cannot tell whether there is a new one"
		return signer, ca.Errorf(ca.KeysUnavailable, message).
			WithHint("try again; an operator finds the cause with `mayfly status`").
			WithCause(refreshErr)
	}
	return signer, err
}

func (e *Environment) verifyWithCached(d engine.Delivery, now time.Time) (engine.SignedBy, error) {
	var candidates webhook.Secrets
	var signers []engine.SignedBy // one for each candidate
	for i, s := range e.secrets {
		for _, v := range s.Versions() {
			if v.ValidAt(now) {
				candidates = append(candidates, v.Value)
				signers = append(signers, engine.SignedBy{Secret: i + 1, Version: v.Label})
			}
		}
	}
	n, err := candidates.Verify(d, now)
	if err != nil {
		return engine.SignedBy{}, err
	}
	signer := signers[n-1]
	e.secrets[signer.Secret-1].lastUsed.Store(&now)
	return signer, nil
}
