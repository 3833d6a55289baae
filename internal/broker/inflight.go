package broker

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	"github.com/mayfly-ca/mayfly/internal/renew"
)

const (
	reviewEvery = time.Second
	loginGrace  = 2 * time.Minute // sshd's own default
)

// A use is a request or a connection that is under way. It may outlive its
// credential, as it would without a broker, but not the right to have had it.
type use struct {
	destination string
	credential  *credential // nil for an SSH connection that has yet to log in, and for cancelling a query
	cut         context.CancelCauseFunc

	// The broker cannot see into an SSH connection. It may have logged in with any
	// certificate that was signed with until loginBy.
	loginBy time.Time
	serials []string
}

// begin returns a context that ends, with the cause, when the use may not go on. The caller must call end.
func (b *Broker) begin(ctx context.Context, r *route, cred *credential) (_ context.Context, end func(), _ error) {
	ctx, cut := context.WithCancelCause(ctx)
	u := &use{destination: r.name, credential: cred, cut: cut}
	if cred == nil {
		u.loginBy = time.Now().Add(loginGrace)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	// Under mu, so that either this or a review sees the newest standing.
	if err := b.objection(u); err != nil {
		cut(err)
		return nil, nil, err
	}
	b.uses[u] = true
	return ctx, func() {
		cut(nil)
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.uses, u)
	}, nil
}

func (b *Broker) objection(u *use) error {
	switch s, cred := b.standing.Load(), u.credential; {
	case s.over != nil:
		return s.over
	case s.byName[u.destination] == nil:
		return ca.Errorf(ca.Revoked, "this session may no longer reach %s", u.destination).WithHint("tell whoever started the session")
	case cred != nil && s.revoked.Has(cred.serial), slices.ContainsFunc(u.serials, s.revoked.Has):
		return protocol.RevokedCertificate()
	// Or an agent that can keep the CA from the broker would never be revoked.
	case time.Since(time.Unix(0, b.heard.Load())) > client.DefaultMaxStale && cred != nil && renew.Now().After(cred.expires):
		return ca.Errorf(ca.FeedStale, "the credential has expired, and the broker has lost touch with the CA").WithHint("connect again once the CA is back")
	default:
		return nil
	}
}

// adopt ties a credential that is signed with to the SSH connections that may be logging in.
func (b *Broker) adopt(r *route, cred *credential) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for u := range b.uses {
		if u.destination == r.name && u.credential != cred && (u.credential == nil || time.Now().Before(u.loginBy)) {
			u.credential, u.serials = cred, append(u.serials, cred.serial)
		}
	}
	return b.objection(&use{destination: r.name, credential: cred})
}

// review cuts each use that may not go on, and forgets the credentials that are of no more use.
func (b *Broker) review() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for u := range b.uses {
		if err := b.objection(u); err != nil {
			u.cut(err)
			delete(b.uses, u)
			b.log.Info("closed a connection", "destination", u.destination, "reason", ca.ReasonOf(err))
		}
	}
	s := b.standing.Load()
	maps.DeleteFunc(b.keepers, func(req request, k *keeper) bool {
		return s.byName[req.destination] == nil || time.Since(k.touched) > keepIdle && k.Empty()
	})
	for req := range b.released {
		b.pruneReleased(req)
	}
	maps.DeleteFunc(b.attempts, func(_ request, a *attempt) bool { return renew.Now().After(a.keepUntil) })
}

func (b *Broker) keepReviewing() {
	for tick := time.Tick(reviewEvery); ; {
		select {
		case <-tick:
			b.review()
		case <-b.life.Done():
			return
		}
	}
}
