package server

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/keys/vault"
	"github.com/mayfly-ca/mayfly/internal/plumbing/fetch"
	"github.com/mayfly-ca/mayfly/internal/secret/reload"
	"github.com/mayfly-ca/mayfly/internal/server/config"
	"github.com/mayfly-ca/mayfly/internal/server/webhook"
)

const maxAnnounceReply = 1 << 20

// An announcer sends a Standard Webhook for each request for approval.
type announcer struct {
	url       string
	transport http.RoundTripper
	secret    *reload.Secret[webhook.Secret]
}

func openAnnouncer(ctx context.Context, cfg *config.Announce, kv *vault.Client) (*announcer, error) {
	transport, err := fetch.Transport(cfg.CACert)
	if err != nil {
		return nil, fmt.Errorf("announce: %w", err)
	}
	secret, err := reload.Open(ctx, reload.Config[webhook.Secret]{
		Owner: "announce", Source: cfg.Secret.Location(), Vault: kv, Parse: cfg.Secret.ParseSigningSecret,
	})
	if err != nil {
		return nil, err
	}
	a := &announcer{url: cfg.URL, transport: transport, secret: secret}
	// A public key parses as a secret but cannot sign. Report that now, and not at the first request for approval.
	if _, err := a.sign("", nil); err != nil {
		return nil, fmt.Errorf("announce: %w", err)
	}
	return a, nil
}

func (a *announcer) sign(id string, body []byte) (engine.Delivery, error) {
	secret, err := a.secret.Latest()
	if err != nil {
		return engine.Delivery{}, err
	}
	return secret.Sign(id, time.Now(), body)
}

// send announces a request. It leaves out everything that the agent wrote, because a receiver is likely to paste the
// announcement into a chat.
func (a *announcer) send(ctx context.Context, request *engine.Approval) error {
	body, err := json.Marshal(map[string]any{
		"type":      "approval.requested",
		"timestamp": request.RequestedAt.Format(time.RFC3339),
		"data": map[string]any{
			"id":          request.ID,
			"agent":       request.Agent,
			"session":     request.Session,
			"destination": request.Destination,
			"rule":        request.Rule,
			"approvers":   request.Approvers,
			"expires_at":  request.ExpiresAt,
		},
	})
	if err != nil {
		return err
	}
	delivery, err := a.sign("msg_"+request.ID, body)
	if err != nil {
		return err
	}
	header := http.Header{
		"Content-Type":      {"application/json"},
		"Webhook-Id":        {delivery.ID},
		"Webhook-Timestamp": {delivery.Timestamp},
		"Webhook-Signature": {delivery.Signature},
	}
	reply, err := fetch.Post(ctx, a.transport, a.url, header, body, maxAnnounceReply)
	if err != nil {
		return err
	}
	if reply.Status/100 != 2 {
		return fmt.Errorf("the receiver answered with status %d", reply.Status)
	}
	return nil
}
