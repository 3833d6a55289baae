package broker

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/broker/proxy"
	"github.com/mayfly-ca/mayfly/internal/renew"
)

const (
	// maxCached bounds the credentials that are held at once: one for each destination and set of parameters.
	maxCached = 4096
	// An empty entry stays for keepIdle after its last lookup, so that it is not removed just before it fetches.
	keepIdle = 10 * time.Second
)

// A cacheKey says which requests share a credential. The agent's reason is not part of the key,
// because a model words it differently each time, and each wording would use up part of a quota.
type cacheKey struct{ destination, params string }

type cacheEntry struct {
	renew.Cache[credential]

	why      atomic.Pointer[string] // the latest reason that the agent gave
	lookedUp time.Time              // Broker.mu guards it.
}

// credential returns a valid credential, and asks the CA if none is cached. To use a credential, call claim instead.
func (b *Broker) credential(ctx context.Context, r *route, proposed Request) (*credential, error) {
	key := cacheKey{destination: r.name}
	if len(proposed.Params) > 0 {
		key.params = fmt.Sprintf("%q", proposed.Params) // fmt sorts a map by its keys.
	}
	if cred := b.findReleased(key); cred != nil {
		return cred, nil
	}
	entry, err := b.entryFor(key, proposed)
	if err != nil {
		return nil, err
	}
	cred, err := entry.unclaimed(ctx)
	if err == nil && b.state.Load().outdated(cred) {
		entry.Drop(cred)
		cred, err = entry.unclaimed(ctx)
	}
	// The entry would repeat such an error for a moment, although the agent may already have fixed the cause.
	if reason := ca.ReasonOf(err); renew.Refused(err) || reason == ca.ApprovalPending || reason == ca.BadRequest {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.cache[key] == entry && entry.Empty() {
			delete(b.cache, key)
		}
	}
	return cred, err
}

// entryFor returns the key's entry, and adds one if there is none.
func (b *Broker) entryFor(key cacheKey, proposed Request) (*cacheEntry, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	entry := b.cache[key]
	if entry == nil {
		if len(b.cache) >= maxCached {
			return nil, ca.Errorf(ca.RateLimited, "the broker holds %d credentials, which is its limit", maxCached).
				WithHint("use the same parameters again, or wait for some to expire")
		}
		entry = b.newEntry(key, proposed.Params)
		b.cache[key] = entry
	}
	entry.lookedUp = time.Now()
	// A renewal sends the latest reason. Once the credential has lapsed, the next request needs a reason of its own.
	if proposed.Why != "" || entry.Empty() {
		entry.why.Store(&proposed.Why)
	}
	return entry, nil
}

func (b *Broker) newEntry(key cacheKey, params map[string]string) *cacheEntry {
	entry := &cacheEntry{}
	entry.Life = b.life
	entry.Fetch = func(ctx context.Context) (*credential, renew.Term, error) {
		return b.fetch(ctx, key, Request{Why: *entry.why.Load(), Params: params})
	}
	entry.Rationed = func() bool {
		r := b.state.Load().byName[key.destination]
		return r == nil || r.rationed()
	}
	return entry
}

// prepare gets a credential, and remembers the request for the SSH logins and tunnels that follow.
func (b *Broker) prepare(ctx context.Context, r *route, proposed Request) (*credential, error) {
	cred, err := b.credential(ctx, r, proposed)
	accepted := err == nil || ca.ReasonOf(err) == ca.ApprovalPending
	if accepted {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.prepared[r.name] = proposed
	}
	return cred, err
}

// claimPrepared is claim for a tool that cannot give a reason or parameters. It uses the last prepared request.
func (b *Broker) claimPrepared(ctx context.Context, r *route) (*credential, error) {
	b.mu.Lock()
	proposed := b.prepared[r.name]
	b.mu.Unlock()
	cred, err := b.claim(ctx, r, proposed)
	if reason := ca.ReasonOf(err); reason == ca.WhyRequired || reason == ca.ParamRefused {
		return nil, ca.Errorf(reason, "%s", ca.AsError(err).Message).
			WithHint("first POST http://%s/ask/%s with the headers %s and %s",
				OwnHost, r.name, proxy.WhyHeader, proxy.ParamsHeader)
	}
	return cred, err
}
