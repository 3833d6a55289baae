package ca

import (
	"context"
	"strconv"
	"time"
)

// deliveryMemory is how long a webhook's id stays spent. A retry has the same
// id under a new timestamp, and senders retry for up to three days.
const deliveryMemory = 7 * 24 * time.Hour

const maxAttempt = 64

// A Delivery is a Standard Webhooks request, exactly as it was received.
type Delivery struct {
	ID, Timestamp, Signature string
	Body                     []byte
	// Attempt is the caller's name for this call. If a reply is lost, the attempt
	// that spent the id can succeed again.
	Attempt string
}

// An Environment is one deployment of an agent platform.
type Environment struct {
	// Verify checks that d is genuine and timely, and returns which of the
	// environment's secrets signed it, from 1.
	Verify func(d Delivery, now time.Time) (secret int, err error)
}

// VerifyWebhook succeeds once for each genuine, timely delivery, and returns
// which secret signed it.
func (c *CA) VerifyWebhook(ctx context.Context, caller *Caller, environment string, d Delivery) (int, error) {
	r := caller.record("webhook", Verified)
	r.Details = map[string]string{}
	if ValidName(environment) {
		r.Details["environment"] = environment
	}
	env, ok := c.environments[environment]
	if !ok || caller.Role != RoleOperator && (caller.plane == nil || !caller.plane.Environments[environment]) {
		return 0, c.refuse(ctx, caller, r, Errorf(Forbidden, "%s has no environment %.63q", caller, environment).
			WithHint("it must be under `environments` in mayfly.yaml and, for a control plane, in its entry of the policy"))
	}

	if len(d.Attempt) > maxAttempt {
		return 0, Errorf(BadRequest, "the attempt is longer than %d bytes", maxAttempt).WithHint("use a UUID")
	}
	secret, err := env.Verify(d, caller.now)
	if err != nil {
		// Anyone can post to a control plane. The ledger gets a sample of that,
		// and none of its text.
		if c.forgeries.AllowN(caller.now, 1) {
			err = c.refuse(ctx, caller, r, err)
		}
		return 0, err
	}

	r.Details["id"], r.Details["secret"] = d.ID, strconv.Itoa(secret)
	return secret, c.commitAs(ctx, caller, func(t *tx) error {
		first, err := t.SpendDelivery(t.ctx, environment, d.ID, d.Attempt, caller.now.Add(deliveryMemory))
		if err != nil {
			return err
		}
		if !first {
			return t.refuse(r, Errorf(WebhookReplayed, "this delivery is genuine, but was verified before").
				WithHint("acknowledge it to the sender, and do not act on it again"))
		}
		t.record(r)
		return nil
	})
}
