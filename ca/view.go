package ca

import (
	"context"
	"fmt"
	"sync"
)

// A view is the store's slow-changing state at some Versions, held in memory so
// that deciding reads no database. It is replaced, never changed, and a commit
// checks that what was decided on it still holds.
type view struct {
	Versions
	policy      *Policy
	authorities map[authorityName]*authority
	sessions    sync.Map // key fingerprint → *Session, filled as keys call
}

// current returns a view no older than this CA's last commit.
func (c *CA) current(ctx context.Context) (*view, error) {
	if v := c.fresh(); v != nil {
		return v, nil
	}
	c.loading.Lock()
	defer c.loading.Unlock()
	if v := c.fresh(); v != nil {
		return v, nil
	}
	head, err := c.store.Head(ctx)
	if err != nil {
		return nil, storeError(err)
	}
	v := c.view.Load()
	if v.Versions != head.Versions {
		if v, err = c.load(ctx, c.store, v, head.Versions); err != nil {
			return nil, storeError(err)
		}
		c.view.Store(v)
	}
	return v, nil
}

func (c *CA) fresh() *view {
	if v, latest := c.view.Load(), c.latest.Load(); latest != nil && v.Versions == *latest {
		return v
	}
	return nil
}

// load reads whatever differs from old.
func (c *CA) load(ctx context.Context, from Reader, old *view, versions Versions) (*view, error) {
	v := &view{Versions: versions, policy: old.policy, authorities: old.authorities}
	if v.Policy != old.Policy {
		source, err := from.PolicySource(ctx, v.Policy)
		if err != nil {
			return nil, err
		}
		if v.policy, err = c.parsePolicy(source); err != nil {
			return nil, AsError(fmt.Errorf("stored policy %d does not load: %v", v.Policy, err)) //nolint:errorlint // Its text is not for callers.
		}
	}
	if v.Roots != old.Roots {
		stored, err := from.Authorities(ctx)
		if err != nil {
			return nil, err
		}
		v.authorities = make(map[authorityName]*authority, len(stored))
		for _, a := range stored {
			if v.authorities[a.name()], err = loadAuthority(a, old.authorities[a.name()]); err != nil {
				return nil, err
			}
		}
	}
	return v, nil
}

// clients returns the authority of a destination's client credentials.
func (v *view) clients(destination string) *authority {
	return v.authorities[authorityName{ForClients, destination}]
}

// own returns the authority of the CA's TLS certificate.
func (v *view) own() *authority { return v.authorities[authorityName{ForCA, ""}] }
