package ca

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/mayfly-ca/mayfly/internal/suggest"
)

// A view is the store's slow-changing state at some Versions, held in memory so
// that deciding reads no database. It is replaced, never changed, and a commit
// checks that what was decided on it still holds.
type view struct {
	Versions
	policy      *Policy
	authorities map[authorityName]*authority
	blocks      []Target
	enrolled    sync.Map // key fingerprint → *enrolled, filled as keys call
}

// current returns a view no older than the last head that this process has seen.
func (c *CA) current(ctx context.Context) (*view, error) {
	if doubts := c.doubts.Load(); doubts != c.settled.Load() {
		if err := c.askHead(ctx); err != nil {
			return nil, err
		}
		c.settled.Store(doubts)
	}
	if v := c.view.Load(); v.Versions == c.latest.Load().Versions {
		return v, nil
	}
	c.loading.Lock()
	defer c.loading.Unlock()
	v, latest := c.view.Load(), c.latest.Load()
	if v.Versions != latest.Versions {
		var err error
		if v, err = c.load(ctx, c.store, v, latest.Versions); err != nil {
			return nil, storeError(err)
		}
		c.view.Store(v)
	}
	return v, nil
}

// load reads whatever differs from old.
func (c *CA) load(ctx context.Context, from Reader, old *view, versions Versions) (*view, error) {
	v := &view{Versions: versions, policy: old.policy, authorities: old.authorities, blocks: old.blocks}
	if v.Standing != old.Standing {
		var err error
		if v.blocks, err = from.Blocks(ctx); err != nil {
			return nil, err
		}
	}
	if v.Policy != old.Policy {
		source, files, err := from.PolicySource(ctx, v.Policy)
		if err != nil {
			return nil, err
		}
		if v.policy, err = c.parsePolicy(source, files); err != nil {
			return nil, AsError(fmt.Errorf("stored policy %d does not load: %v", v.Policy, err)) //nolint:errorlint // Its text is not for callers.
		}
	}
	if v.Roots != old.Roots {
		var err error
		if v.authorities, err = loadAuthorities(ctx, from, old.authorities); err != nil {
			return nil, err
		}
	}
	return v, nil
}

// loadAuthorities reads only those that changed. It goes by stamps, not by Roots,
// whose numbers a database that fails over to a lagging copy gives out again.
func loadAuthorities(ctx context.Context, from Reader, old map[authorityName]*authority) (map[authorityName]*authority, error) {
	stamps, err := from.Stamps(ctx)
	if err != nil {
		return nil, err
	}
	all := make(map[authorityName]*authority, len(stamps))
	for name, a := range old {
		if stamp, stored := stamps[a.ID]; stored && stamp == a.Stamp {
			all[name] = a
			delete(stamps, a.ID)
		}
	}
	for id := range stamps {
		a, err := from.Authority(ctx, id)
		if err == nil && a != nil && !a.Removed {
			all[a.name()], err = loadAuthority(a, old[a.name()])
		}
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

func (v *view) knowsSession(key string) bool {
	cached, _ := v.enrolled.Load(key)
	e, ok := cached.(*enrolled)
	return ok && e.session != nil
}

// clients returns the authority of a destination's client credentials.
func (v *view) clients(destination string) *authority {
	return v.authorities[authorityName{ForClients, destination}]
}

// own returns the authority of the CA's TLS certificate.
func (v *view) own() *authority { return v.authorities[authorityName{ForCA, ""}] }

// hosts returns the authority of a destination's host certificates, or nil.
func (v *view) hosts(destination string) *authority {
	return v.authorities[authorityName{ForHosts, destination}]
}

// authority looks one up for an operator.
func (v *view) authority(purpose Purpose, destination string) (*authority, error) {
	if purpose == ForCA {
		return v.own(), nil
	}
	if _, err := v.destination(destination); err != nil {
		return nil, err
	}
	switch a := v.authorities[authorityName{purpose, destination}]; {
	case a != nil:
		return a, nil
	case purpose == ForClients:
		return nil, errConflict
	default:
		return nil, Errorf(NotFound, "%s has no root for %.20s", destination, purpose).WithHint("it gets one when a guard first asks for a host certificate")
	}
}

// destination looks one up for an operator, who may be told which there are.
func (v *view) destination(name string) (*Destination, error) {
	if v.Policy == 0 {
		return nil, errNoPolicy()
	}
	return v.policy.destination(name)
}

func (p *Policy) destination(name string) (*Destination, error) {
	if d := p.Destinations[name]; d != nil {
		return d, nil
	}
	return nil, notInPolicy("destination", name, slices.Collect(maps.Keys(p.Destinations)))
}

func (v *view) noAgent(name string) error {
	if v.Policy == 0 {
		return errNoPolicy()
	}
	return notInPolicy("agent", name, v.policy.Agents.Sorted())
}

func notInPolicy(what, name string, known []string) error {
	return Errorf(NotFound, "the policy has no %s %.63q", what, name).WithHint("%s", suggest.From(name, known))
}

func errNoPolicy() *Error {
	return Errorf(NoPolicy, "no policy was applied yet, so every request is refused").WithHint("run `mayfly policy apply FILE`")
}
