package engine

import (
	"context"
	"encoding/json"
	"strconv"
	"sync"
	"time"

	"github.com/mayfly-ca/mayfly/ca/policy"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

// deliveryMemory is how long a webhook's id is remembered. A retry has the same
// id under a new timestamp, and senders retry for up to three days.
const deliveryMemory = 7 * 24 * time.Hour

const maxAttempt = 64

// A Delivery is a Standard Webhooks request, exactly as it was received.
type Delivery struct {
	ID, Timestamp, Signature string
	Body                     []byte
	// Attempt is the caller's name for this call. If a reply is lost, the attempt
	// that first used the id can succeed again.
	Attempt string
}

// An Environment is one deployment of an agent platform.
type Environment struct {
	// Verify checks that d is genuine and timely.
	Verify func(ctx context.Context, d Delivery, now time.Time) (SignedBy, error)

	Platform   Platform // nil unless the environment's key is set
	SweepEvery time.Duration
}

// SignedBy says which of an environment's secrets signed a delivery.
type SignedBy struct {
	Secret  int    // its place in the configuration, from 1
	Version string // if its source has versions
}

// A Webhook is a delivery that was verified.
type Webhook struct {
	SignedBy
	// Type and Subject are data.type and data.id, if the body is a platform's event.
	Type, Subject string
	Ended         string // the session that it ended, if any
}

// ends reports whether the event says that a session is over for good. An idle
// session may have a tool running, and a thread's event carries its session's id.
func (w *Webhook) ends() bool {
	return w.Subject != "" && (w.Type == "session.status_terminated" || w.Type == "session.deleted")
}

// VerifyWebhook succeeds once for each genuine, timely delivery. If that says
// that a platform's session is over, the same commit ends the session that is tied to it.
func (c *CA) VerifyWebhook(ctx context.Context, caller *Caller, environment string, d Delivery) (*Webhook, error) {
	if err := c.requireRole(ctx, caller, "VerifyWebhook", policy.RoleOperator, policy.RoleControlPlane); err != nil {
		return nil, err
	}
	if _, err := c.environment(caller, environment); err != nil {
		return nil, c.refuse(ctx, caller, webhookRecord(caller, environment), err)
	}
	if len(d.Attempt) > maxAttempt {
		return nil, ca.Errorf(ca.BadRequest, "the attempt is longer than %d bytes", maxAttempt).WithHint("use a UUID")
	}
	return c.verifyWebhook(ctx, caller, environment, "webhook/"+environment, d)
}

// ReceiveWebhook is [CA.VerifyWebhook] for a delivery that the platform made to
// the CA itself. It remembers ids separately, because the control plane gets the same events
// under the same ids, and must not be told that they are repeats.
func (c *CA) ReceiveWebhook(ctx context.Context, environment string, d Delivery) error {
	if _, ok := c.environments[environment]; !ok {
		return ca.Errorf(ca.NotFound, "there is no environment %.63q", environment).
			WithHint("it must be under `environments` in mayfly.yaml")
	}
	return retryOnConflict(func() error {
		snap, err := c.current(ctx)
		if err != nil {
			return err
		}
		caller := &Caller{Role: rolePlatform, Name: environment, snapshot: snap, now: c.now()}
		_, err = c.verifyWebhook(ctx, caller, environment, "endpoint/"+environment, d)
		return err
	})
}

func webhookRecord(caller *Caller, environment string) ledger.Record {
	r := caller.newRecord(ledger.EventWebhook, ledger.Verified)
	r.Details = map[string]string{}
	if protocol.ValidName(environment) {
		r.Details["environment"] = environment
	}
	return r
}

// verifyWebhook takes the scope in which the delivery's id must be new. Scopes are stored, so their form never changes.
func (c *CA) verifyWebhook(
	ctx context.Context, caller *Caller, environment, scope string, d Delivery,
) (*Webhook, error) {
	r := webhookRecord(caller, environment)
	by, err := c.environments[environment].Verify(ctx, d, caller.now)
	if err != nil {
		// Anyone can post a webhook. The ledger gets only a sample of the bad ones, and none of their text.
		if ca.ReasonOf(err).Refusal() && c.badWebhooks.AllowN(caller.now, 1) {
			err = c.refuse(ctx, caller, r, err)
		}
		return nil, err
	}

	w := readEvent(d.Body)
	w.SignedBy = by
	r.AddDetails("id", d.ID, "secret", strconv.Itoa(by.Secret), "version", by.Version)
	r.AddDetails("type", w.Type, "subject", w.Subject)
	if w.ends() {
		caller = caller.withReserve()
	}
	mayRecordReplay := sync.OnceValue(func() bool { return c.badWebhooks.AllowN(caller.now, 1) })
	return commitValue(ctx, c, caller, func(t *txn) (*Webhook, error) {
		first, err := t.claimNonce(scope, d.ID, d.Attempt, caller.now.Add(deliveryMemory))
		if err != nil {
			return nil, err
		}
		if !first {
			replayed := ca.Errorf(ca.WebhookReplayed, "this delivery is genuine, but was verified before").
				WithHint("acknowledge it to the sender, and do not act on it again")
				// Anyone who has seen a delivery can post it again.
			if mayRecordReplay() {
				return nil, t.refuse(r, replayed)
			}
			return nil, replayed
		}
		t.record(r)
		if w.ends() {
			w.Ended, err = t.endPlatformSession(environment, w.Subject, caller.String(), w.Type)
		}
		return w, err
	})
}

// readEvent reads the type and the subject of a platform's event. A body that is not such an event is no error.
func readEvent(body []byte) *Webhook {
	var event struct{ Data struct{ Type, ID string } }
	_ = json.Unmarshal(body, &event)
	w := &Webhook{}
	if protocol.ValidPlatformID(event.Data.Type) {
		w.Type = event.Data.Type
	}
	if protocol.ValidPlatformID(event.Data.ID) {
		w.Subject = event.Data.ID
	}
	return w
}
