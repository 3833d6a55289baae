package engine

import (
	"context"
	"maps"
	"sync/atomic"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
)

// A snapshot is the store's slow-changing state at some Versions. It is held in memory, so that a request which needs
// no trail and no approval is decided without the database. It is replaced, never changed, and the commit checks that a
// decision made on it still holds.
type snapshot struct {
	Versions
	policy      *policy.Policy
	authorities map[authorityName]*loadedAuthority
	blocks      blockList
	// unreadable is why the stored policy did not load, if it did not. The policy is then a [fallbackPolicy].
	unreadable error
	revisions  map[string]int64 // of each destination's newest revocation
	callers    *callerCache

	seq, epoch int64 // of the head at which it was loaded
	position   atomic.Pointer[string]
}

type snapshotReader interface {
	PolicySource(ctx context.Context, version int) (source []byte, files map[string]string, err error)
	// Blocks returns the blocks in a fixed order.
	Blocks(ctx context.Context) ([]Target, error)
	// Revisions returns the revision of each destination's newest revocation, if that is higher than after.
	Revisions(ctx context.Context, after int64) (map[string]int64, error)
	// RevokedSessions returns the ids of the sessions that were ended or given another key after a revision.
	RevokedSessions(ctx context.Context, after int64) ([]string, error)
	// AgentsWithSessions returns the agents that have a session which was not ended.
	AgentsWithSessions(ctx context.Context) ([]string, error)
}

// current returns a snapshot that is no older than the last head which this process has seen.
func (c *CA) current(ctx context.Context) (*snapshot, error) {
	if failures := c.storeFailures.Load(); failures != c.checkedFailures.Load() {
		if err := c.refreshHead(ctx); err != nil {
			return nil, err
		}
		c.checkedFailures.Store(failures)
	}
	if snap := c.snapshot.Load(); snap.Versions == c.latest.Load().Versions {
		return snap, nil
	}
	c.snapshotMu.Lock()
	defer c.snapshotMu.Unlock()
	old := c.snapshot.Load()
	head := c.latest.Load()
	if old.Versions == head.Versions {
		return old, nil
	}
	snap, err := c.loadSnapshot(ctx, c.store, old, head)
	if err != nil {
		return nil, storeError(err)
	}
	c.snapshot.Store(snap)
	return snap, nil
}

// loadSnapshot reads only what differs between old and the head.
func (c *CA) loadSnapshot(ctx context.Context, from Reader, old *snapshot, head *Head) (*snapshot, error) {
	snap := &snapshot{
		Versions: head.Versions, seq: head.Seq, epoch: head.Epoch,
		policy: old.policy, unreadable: old.unreadable, authorities: old.authorities,
		blocks: old.blocks, revisions: old.revisions, callers: old.callers,
	}
	if snap.RootVersion != old.RootVersion {
		var err error
		if snap.authorities, err = loadAuthorities(ctx, from, old.authorities); err != nil {
			return nil, err
		}
	}
	if snap.PolicyVersion != old.PolicyVersion {
		if err := c.loadPolicy(ctx, from, snap); err != nil {
			return nil, err
		}
	}
	if snap.RevocationVersion != old.RevocationVersion {
		if err := loadRevocations(ctx, from, snap, old); err != nil {
			return nil, err
		}
	}
	return snap, nil
}

func (c *CA) loadPolicy(ctx context.Context, from snapshotReader, snap *snapshot) error {
	source, files, err := from.PolicySource(ctx, snap.PolicyVersion)
	if err != nil {
		return err
	}
	p, parseErr := c.parsePolicy(source, files)
	snap.unreadable = nil
	if parseErr != nil {
		if p, err = fallbackPolicy(ctx, from, snap, snap.policy); err != nil {
			return err
		}
		p.Source = source
		p.Files = files
		snap.unreadable = errUnreadable(snap.PolicyVersion, parseErr)
	}
	snap.policy = p
	return nil
}

func loadRevocations(ctx context.Context, from snapshotReader, snap, old *snapshot) (err error) {
	if snap.blocks, err = from.Blocks(ctx); err != nil {
		return err
	}
	newer, err := from.Revisions(ctx, old.RevocationVersion)
	if err != nil {
		return err
	}
	snap.revisions = make(map[string]int64, len(old.revisions))
	maps.Copy(snap.revisions, old.revisions)
	maps.Copy(snap.revisions, newer)

	if snap.ResetVersion != old.ResetVersion || old.seq == 0 {
		snap.callers = &callerCache{revision: snap.RevocationVersion}
		return nil
	}
	sessions, err := from.RevokedSessions(ctx, old.RevocationVersion)
	if err != nil {
		return err
	}
	snap.callers.advance(snap.RevocationVersion, sessions)
	return nil
}

// loadAuthorities reads only the authorities that changed. It compares ETags and not root versions,
// because a database that fails over to a lagging copy gives out the same versions again.
func loadAuthorities(
	ctx context.Context, from authorityReader, old map[authorityName]*loadedAuthority,
) (map[authorityName]*loadedAuthority, error) {
	etags, err := from.AuthorityETags(ctx)
	if err != nil {
		return nil, err
	}
	all := make(map[authorityName]*loadedAuthority, len(etags))
	for name, a := range old {
		if etag, stored := etags[a.ID]; stored && etag == a.ETag {
			all[name] = a
			delete(etags, a.ID)
		}
	}
	for id := range etags {
		a, err := from.Authority(ctx, id)
		if err != nil {
			return nil, err
		}
		if a == nil || a.Removed {
			continue
		}
		if all[nameOf(a)], err = loadAuthority(a, old[nameOf(a)]); err != nil {
			return nil, err
		}
	}
	return all, nil
}

func (s *snapshot) knowsSession(key string) bool {
	e := s.callers.get(key)
	return e != nil && e.session != nil
}

// clientAuthority returns the authority of a destination's client credentials, or nil.
func (s *snapshot) clientAuthority(destination string) *loadedAuthority {
	return s.authorities[authorityName{rotation.ForClients, destination}]
}

// hostAuthority returns the authority of a destination's host certificates, or nil.
func (s *snapshot) hostAuthority(destination string) *loadedAuthority {
	return s.authorities[authorityName{rotation.ForHosts, destination}]
}

// own returns the authority of the CA's own TLS certificate.
func (s *snapshot) own() *loadedAuthority { return s.authorities[authorityName{rotation.ForCA, ""}] }

// authority finds the authority that an operator named.
func (s *snapshot) authority(purpose rotation.Purpose, destination string) (*loadedAuthority, error) {
	if purpose == rotation.ForCA {
		return s.own(), nil
	}
	d, err := s.destination(destination)
	if err != nil {
		return nil, err
	}
	switch a := s.authorities[authorityName{purpose, destination}]; {
	case a != nil:
		return a, nil
	case !d.Kind.Traits().HasRoot():
		return nil, ca.Errorf(ca.NotFound, "%s is of kind %s, which has no root", destination, d.Kind).
			WithHint("name another destination")
	case purpose == rotation.ForClients:
		return nil, errConflict // The destination is being added or removed.
	default:
		return nil, ca.Errorf(ca.NotFound, "%s has no root for %.20s", destination, purpose).
			WithHint("it gets one when a guard first asks for a host certificate")
	}
}

// destination finds the destination that an operator named. Its error lists others, so no agent may see it.
func (s *snapshot) destination(name string) (*policy.Destination, error) {
	if s.PolicyVersion == 0 {
		return nil, errNoPolicy()
	}
	return s.policy.Destination(name)
}

func (s *snapshot) errNoAgent(name string) error {
	if s.PolicyVersion == 0 {
		return errNoPolicy()
	}
	return policy.NotInPolicy("agent", name, s.policy.Agents.Sorted())
}

func errNoPolicy() *ca.Error {
	return ca.Errorf(ca.NoPolicy, "no policy was applied yet, so every request is refused").
		WithHint("run `mayfly policy apply FILE`")
}
