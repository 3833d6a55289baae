package broker

import (
	"context"
	"slices"

	"github.com/mayfly-ca/mayfly/internal/renew"
)

// A credential that used up a single approval, or the quota of a grant with parameters, stands for one action.
// It serves one request, login or connection. The next one needs a credential of its own, which the CA may refuse.

// claim returns a credential for one request, login or connection. A single-use credential goes to one caller only.
func (b *Broker) claim(ctx context.Context, r *route, proposed Request) (*credential, error) {
	for {
		cred, err := b.credential(ctx, r, proposed)
		if err != nil {
			return nil, err
		}
		if !cred.singleUse {
			return cred, nil
		}
		if cred.claimed.CompareAndSwap(false, true) {
			b.dropClaimed(cred)
			return cred, nil
		}
	}
}

// dropClaimed empties the credential's cache entry, so that the next request must give a reason of its own.
func (b *Broker) dropClaimed(cred *credential) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if entry := b.cache[cred.key]; entry != nil {
		entry.Drop(cred)
	}
}

// release undoes a claim, so that a server that is down costs no approval. The caller must be sure that
// the credential, which may be nil, has served nothing.
func (b *Broker) release(cred *credential) {
	if cred == nil || !cred.singleUse {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	cred.claimed.Store(false)
	if !slices.Contains(b.released[cred.key], cred) {
		b.released[cred.key] = append(b.released[cred.key], cred)
	}
}

// findReleased returns a credential for the key that was released and can still be used, or nil.
func (b *Broker) findReleased(key cacheKey) *credential {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pruneReleased(key)
	if list := b.released[key]; len(list) > 0 {
		return list[0]
	}
	return nil
}

// pruneReleased forgets the released credentials for the key that cannot be used any more. The caller holds mu.
func (b *Broker) pruneReleased(key cacheKey) {
	state := b.state.Load()
	list := slices.DeleteFunc(b.released[key], func(cred *credential) bool {
		return cred.claimed.Load() || !renew.Usable(cred.expires) || state.outdated(cred)
	})
	if len(list) == 0 {
		delete(b.released, key)
		return
	}
	b.released[key] = list
}

// unclaimed is like [renew.Cache.Get], but replaces a single-use credential once it is claimed.
func (e *cacheEntry) unclaimed(ctx context.Context) (*credential, error) {
	for {
		cred, err := e.Get(ctx)
		if err != nil || !cred.claimed.Load() {
			return cred, err
		}
		e.Drop(cred)
	}
}
