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
	"github.com/mayfly-ca/mayfly/internal/server/config"
	"github.com/mayfly-ca/mayfly/internal/server/environment"
)

// An announcer sends a Standard Webhook for each request for approval.
type announcer struct {
	url       string
	transport http.RoundTripper
	secret    *environment.Environment
}

func openAnnouncer(ctx context.Context, cfg *config.Announce, kv *vault.Client) (_ *announcer, err error) {
	a := &announcer{url: cfg.URL}
	if a.transport, err = fetch.Transport(cfg.CACert); err != nil {
		return nil, fmt.Errorf("announce: %w", err)
	}
	if a.secret, err = environment.Open(ctx, "announce", environment.Config{Secrets: []environment.Source{cfg.Secret}}, kv, nil); err != nil {
		return nil, err
	}
	if _, err := a.secret.Sign("", nil); err != nil {
		return nil, fmt.Errorf("announce: %w", err)
	}
	return a, nil
}

// send leaves out all that the agent wrote: a receiver will paste what it gets into a chat.
func (a *announcer) send(ctx context.Context, request *engine.Approval) error {
	body, err := json.Marshal(map[string]any{"type": "approval.requested", "timestamp": request.RequestedAt.Format(time.RFC3339), "data": map[string]any{
		"id": request.ID, "agent": request.Agent, "session": request.Session, "destination": request.Destination, "rule": request.Rule,
		"approvers": request.Approvers, "expires_at": request.ExpiresAt,
	}})
	if err != nil {
		return err
	}
	d, err := a.secret.Sign("msg_"+request.ID, body)
	if err != nil {
		return err
	}
	header := http.Header{"Content-Type": {"application/json"}, "Webhook-Id": {d.ID}, "Webhook-Timestamp": {d.Timestamp}, "Webhook-Signature": {d.Signature}}
	reply, err := fetch.Post(ctx, a.transport, a.url, header, body, 1<<20)
	if err == nil && reply.Status/100 != 2 {
		err = fmt.Errorf("the receiver answered with status %d", reply.Status)
	}
	return err
}
