package engine

import (
	"context"
	"maps"
	"sync/atomic"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
)

// A snapshot is the store's slow-changing state at some Versions, held in memory so
// that deciding reads no database. It is replaced, never changed, and a commit
// checks that what was decided on it still holds.
type snapshot struct {
	Versions
	policy      *policy.Policy
	authorities map[authorityName]*loadedAuthority
	blocks      []Target
	// unreadable is why the stored policy did not load, if it did not. The policy is then a stand-in.
	unreadable error
	revisions  map[string]int64 // of each destination's newest revocation
	callers    *callerCache

	seq, epoch int64 // of the head that it was made at
	position   atomic.Pointer[string]
}

// current returns a view no older than the last head that this process has seen.
func (c *CA) current(ctx context.Context) (*snapshot, error) {
	if doubts := c.storeFailures.Load(); doubts != c.checkedFailures.Load() {
		if err := c.askHead(ctx); err != nil {
			return nil, err
		}
		c.checkedFailures.Store(doubts)
	}
	if v := c.snapshot.Load(); v.Versions == c.latest.Load().Versions {
		return v, nil
	}
	c.snapshotMu.Lock()
	defer c.snapshotMu.Unlock()
	v, latest := c.snapshot.Load(), c.latest.Load()
	if v.Versions != latest.Versions {
		var err error
		if v, err = c.load(ctx, c.store, v, latest); err != nil {
			return nil, storeError(err)
		}
		c.snapshot.Store(v)
	}
	return v, nil
}

// load reads whatever differs between old and the head.
func (c *CA) load(ctx context.Context, from Reader, old *snapshot, head *Head) (*snapshot, error) {
	v := &snapshot{
		Versions: head.Versions, seq: head.Seq, epoch: head.Epoch,
		policy: old.policy, unreadable: old.unreadable, authorities: old.authorities,
		blocks: old.blocks, revisions: old.revisions, callers: old.callers,
	}
	if v.RootVersion != old.RootVersion {
		var err error
		if v.authorities, err = loadAuthorities(ctx, from, old.authorities); err != nil {
			return nil, err
		}
	}
	if v.PolicyVersion != old.PolicyVersion {
		if err := c.loadPolicy(ctx, from, v); err != nil {
			return nil, err
		}
	}
	if v.RevocationVersion != old.RevocationVersion {
		if err := loadRevocations(ctx, from, v, old); err != nil {
			return nil, err
		}
	}
	return v, nil
}

func (c *CA) loadPolicy(ctx context.Context, from Reader, v *snapshot) error {
	source, files, err := from.PolicySource(ctx, v.PolicyVersion)
	if err != nil {
		return err
	}
	p, unreadable := c.parsePolicy(source, files)
	if unreadable == nil {
		v.policy, v.unreadable = p, nil
		return nil
	}
	if p, err = fallbackPolicy(ctx, from, v, v.policy); err != nil {
		return err
	}
	p.Source, p.Files = source, files
	v.policy, v.unreadable = p, errUnreadable(v.PolicyVersion, unreadable)
	return nil
}

func loadRevocations(ctx context.Context, from Reader, v, old *snapshot) (err error) {
	if v.blocks, err = from.Blocks(ctx); err != nil {
		return err
	}
	newer, err := from.Revisions(ctx, old.RevocationVersion)
	if err != nil {
		return err
	}
	v.revisions = make(map[string]int64, len(old.revisions))
	maps.Copy(v.revisions, old.revisions)
	maps.Copy(v.revisions, newer)

	if v.ResetVersion != old.ResetVersion || old.seq == 0 {
		v.callers = &callerCache{revision: v.RevocationVersion}
		return nil
	}
	sessions, err := from.RevokedSessions(ctx, old.RevocationVersion)
	if err != nil {
		return err
	}
	v.callers.advance(v.RevocationVersion, sessions)
	return nil
}

// loadAuthorities reads only those that changed. It goes by stamps, not by Roots,
// whose numbers a database that fails over to a lagging copy gives out again.
func loadAuthorities(ctx context.Context, from Reader, old map[authorityName]*loadedAuthority) (map[authorityName]*loadedAuthority, error) {
	stamps, err := from.AuthorityETags(ctx)
	if err != nil {
		return nil, err
	}
	all := make(map[authorityName]*loadedAuthority, len(stamps))
	for name, a := range old {
		if stamp, stored := stamps[a.ID]; stored && stamp == a.ETag {
			all[name] = a
			delete(stamps, a.ID)
		}
	}
	for id := range stamps {
		a, err := from.Authority(ctx, id)
		if err == nil && a != nil && !a.Removed {
			all[nameOf(a)], err = loadAuthority(a, old[nameOf(a)])
		}
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

func (v *snapshot) knowsSession(key string) bool {
	e := v.callers.get(key)
	return e != nil && e.session != nil
}

// clients returns the authority of a destination's client credentials.
func (v *snapshot) clients(destination string) *loadedAuthority {
	return v.authorities[authorityName{rotation.ForClients, destination}]
}

// own returns the authority of the CA's TLS certificate.
func (v *snapshot) own() *loadedAuthority { return v.authorities[authorityName{rotation.ForCA, ""}] }

// hosts returns the authority of a destination's host certificates, or nil.
func (v *snapshot) hosts(destination string) *loadedAuthority {
	return v.authorities[authorityName{rotation.ForHosts, destination}]
}

// authority looks one up for an operator.
func (v *snapshot) authority(purpose rotation.Purpose, destination string) (*loadedAuthority, error) {
	if purpose == rotation.ForCA {
		return v.own(), nil
	}
	d, err := v.destination(destination)
	if err != nil {
		return nil, err
	}
	switch a := v.authorities[authorityName{purpose, destination}]; {
	case a != nil:
		return a, nil
	case !d.Kind.Traits().HasRoot():
		return nil, ca.Errorf(ca.NotFound, "%s is of kind %s, which has no root", destination, d.Kind).
			WithHint("name another destination")
	case purpose == rotation.ForClients:
		return nil, errConflict
	default:
		return nil, ca.Errorf(ca.NotFound, "%s has no root for %.20s", destination, purpose).WithHint("it gets one when a guard first asks for a host certificate")
	}
}

// destination looks one up for an operator, who may be told which there are.
func (v *snapshot) destination(name string) (*policy.Destination, error) {
	if v.PolicyVersion == 0 {
		return nil, errNoPolicy()
	}
	return v.policy.Destination(name)
}

func (v *snapshot) errNoAgent(name string) error {
	if v.PolicyVersion == 0 {
		return errNoPolicy()
	}
	return policy.NotInPolicy("agent", name, v.policy.Agents.Sorted())
}

func errNoPolicy() *ca.Error {
	return ca.Errorf(ca.NoPolicy, "no policy was applied yet, so every request is refused").WithHint("run `mayfly policy apply FILE`")
}
