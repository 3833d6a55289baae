package broker

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/plumbing/sleep"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	"github.com/mayfly-ca/mayfly/internal/renew"
)

const (
	sweepEvery = time.Second
	loginGrace = 2 * time.Minute // sshd's default LoginGraceTime
)

// An operation is a request or a connection that is in flight. It may outlive its credential, as it would without
// a broker. It is cut off when the credential is revoked or the session loses access to the destination.
type operation struct {
	destination string
	credential  *credential // nil for an SSH connection that has not logged in yet, and for cancelling a query
	cut         context.CancelCauseFunc

	// The broker cannot see into a relayed SSH connection. The connection may have logged in with any
	// certificate that the ssh-agent signed with before loginBy, so serials lists all of them.
	loginBy time.Time
	serials []string
}

// begin registers an operation. The returned context ends, with the cause, when the operation must stop.
// The caller must call end.
func (b *Broker) begin(ctx context.Context, r *route, cred *credential) (_ context.Context, end func(), _ error) {
	ctx, cut := context.WithCancelCause(ctx)
	op := &operation{destination: r.name, credential: cred, cut: cut}
	if cred == nil {
		op.loginBy = time.Now().Add(loginGrace)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	// The check is made under mu, so that either this check or the next sweep sees the newest state.
	if err := b.checkAllowed(op); err != nil {
		cut(err)
		return nil, nil, err
	}
	b.inFlight[op] = true
	return ctx, func() {
		cut(nil)
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.inFlight, op)
	}, nil
}

// checkAllowed returns why the operation must stop, or nil.
func (b *Broker) checkAllowed(op *operation) error {
	state, cred := b.state.Load(), op.credential
	switch {
	case state.ended != nil:
		return state.ended
	case state.byName[op.destination] == nil:
		return ca.Errorf(ca.Revoked, "this session may no longer reach %s", op.destination).
			WithHint("tell whoever started the session")
	case cred != nil && state.revoked.Has(cred.serial), slices.ContainsFunc(op.serials, state.revoked.Has):
		return protocol.RevokedCertificate()
	case cred != nil && b.outOfTouch() && renew.Now().After(cred.expires):
		// Fail closed: an agent that cuts the broker off from the CA must not keep its connections.
		return ca.Errorf(ca.FeedStale, "the credential has expired, and the broker has lost touch with the CA").
			WithHint("connect again once the CA is back")
	default:
		return nil
	}
}

// outOfTouch reports whether the CA has been silent for so long that the broker may have missed a revocation.
func (b *Broker) outOfTouch() bool { return time.Since(b.watch.Confirmed()) > client.DefaultMaxStale }

// attachToLogins ties a credential that is about to sign to each SSH connection that may be logging in with it,
// so that revoking the credential cuts those connections off. It fails if the credential may not be used.
func (b *Broker) attachToLogins(r *route, cred *credential) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for op := range b.inFlight {
		if op.destination != r.name || op.credential == cred {
			continue
		}
		if op.credential == nil || time.Now().Before(op.loginBy) {
			op.credential = cred
			op.serials = append(op.serials, cred.serial)
		}
	}
	return b.checkAllowed(&operation{destination: r.name, credential: cred})
}

// sweep cuts off each operation that must stop, and forgets the credentials that can no longer be used.
func (b *Broker) sweep() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for op := range b.inFlight {
		if err := b.checkAllowed(op); err != nil {
			op.cut(err)
			delete(b.inFlight, op)
			b.log.Info("closed a connection", "destination", op.destination, "reason", ca.ReasonOf(err))
		}
	}
	state := b.state.Load()
	maps.DeleteFunc(b.cache, func(key cacheKey, entry *cacheEntry) bool {
		idle := time.Since(entry.lookedUp) > keepIdle && entry.Empty()
		return idle || state.byName[key.destination] == nil
	})
	for key := range b.released {
		b.pruneReleased(key)
	}
	maps.DeleteFunc(b.attempts, func(_ cacheKey, a *attempt) bool { return renew.Now().After(a.keepUntil) })
}

func (b *Broker) sweepPeriodically() {
	for sleep.For(b.life, sweepEvery) {
		b.sweep()
	}
}
