package vault

import (
	"context"
	"net/http"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

const lookupPath = "auth/token/lookup-self"

// An expiry says when a token ends that the operator supplied and that Vault will not renew.
type expiry struct {
	at time.Time // zero if Vault does not say
	// replaceBy is when the CA looks for another token, and warns if there is none. The zero time means never.
	replaceBy time.Time
}

// lookUpExpiry asks Vault when a token ends.
func (l *login) lookUpExpiry(ctx context.Context, token string) (expiry, error) {
	var reply struct {
		Data struct {
			Left int `json:"ttl"`
			TTL  int `json:"creation_ttl"` // 0 means that the token never expires
		}
	}
	err := l.conn.send(ctx, token, lookupPath, nil, &reply)
	now := time.Now().Round(0)
	switch {
	case statusOf(err) == http.StatusForbidden:
		// This token does expire: only a root token never does, and a root token may always look itself up.
		return expiry{replaceBy: now}, nil
	case err != nil:
		return expiry{}, err
	case reply.Data.TTL == 0:
		return expiry{}, nil
	}
	end := expiry{at: now.Add(time.Duration(reply.Data.Left) * time.Second), replaceBy: now}
	if l.auth.Secret.File != "" {
		// The program that writes the file, such as Vault Agent, has until the last tenth of the TTL to replace it.
		end.replaceBy = end.at.Add(-time.Duration(reply.Data.TTL) * time.Second / 10)
	}
	return end, nil
}

// warning returns what to tell an operator while the token still works, or nil.
func (e expiry) warning(now time.Time) error {
	const remedy = "an operator must give it a new one; a periodic token, AppRole or Kubernetes login never runs out"
	switch {
	case e.replaceBy.IsZero() || now.Before(e.replaceBy):
		return nil
	case e.at.IsZero():
		return ca.Errorf(ca.KeysUnavailable, "the CA's Vault token cannot be renewed, so it will expire").
			WithHint("%s; to learn when, allow read on %s in its policy", remedy, lookupPath)
	case now.Before(e.at):
		at := e.at.UTC().Format(time.RFC3339)
		return ca.Errorf(ca.KeysUnavailable, "the CA's Vault token cannot be renewed, and expires at %s", at).
			WithHint(remedy)
	default:
		return nil
	}
}
