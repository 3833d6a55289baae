package broker

import (
	"context"
	"crypto"
	"crypto/rand"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/renew"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// An attempt is what must stay the same for the CA to repeat a credential whose reply was lost.
// Under a new id or a new key, the CA would use up another approval or more of a quota.
type attempt struct {
	id      string
	private crypto.Signer // It is nil for a JWT.
	// keepUntil is when any credential that the CA may have issued has expired. It is zero until a reply is lost.
	keepUntil time.Time
}

// issue asks the CA for a credential, and returns its private key too.
// If an earlier call for the same cache key may have taken effect, issue repeats that attempt.
func (b *Broker) issue(
	ctx context.Context, r *route, key cacheKey, proposed Request,
) (*pb.IssueResponse, crypto.Signer, error) {
	a, err := b.takeAttempt(r, key)
	if err != nil {
		return nil, nil, err
	}
	var public crypto.PublicKey
	if a.private != nil {
		public = a.private.Public()
	}
	withAttempt := func(message *pb.IssueRequest) { message.Attempt = a.id }
	reply, err := b.ca.Issue(ctx, r.name, public,
		client.WithWhy(proposed.Why), client.WithParams(proposed.Params), withAttempt)

	reason := ca.ReasonOf(err)
	switch {
	case err == nil:
		return reply, a.private, nil
	case reason == ca.Revoked:
		return nil, nil, err // This attempt can only give the revoked credential.
	case reason.Refusal(), reason == ca.ApprovalPending, reason == ca.BadRequest:
		// This call issued nothing, but an earlier call of the same attempt still may have.
	case r.rationed():
		a.keepUntil = renew.Now().Add(policy.MaxTTL)
	}
	b.keepAttempt(key, a)
	return nil, nil, err
}

// takeAttempt returns the attempt that was kept for the cache key, or else a new one. It removes the kept attempt,
// so that two calls at once cannot both be given the same single-use credential.
func (b *Broker) takeAttempt(r *route, key cacheKey) (*attempt, error) {
	b.mu.Lock()
	kept := b.attempts[key]
	delete(b.attempts, key)
	b.mu.Unlock()

	// A destination that was removed may have come back as another kind.
	needsKey := r.traits.NeedsKey
	if kept != nil && (kept.private != nil) == needsKey {
		return kept, nil
	}
	a := &attempt{id: rand.Text()}
	if !needsKey {
		return a, nil
	}
	var err error
	a.private, err = pemkey.GenerateP256()
	return a, err
}

func (b *Broker) keepAttempt(key cacheKey, a *attempt) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if renew.Now().Before(a.keepUntil) && b.attempts[key] == nil && len(b.attempts) < maxCached {
		b.attempts[key] = a
	}
}
