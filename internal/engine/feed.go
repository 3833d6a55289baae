package engine

import (
	"context"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

const (
	// revocationsAtOnce keeps one message of a feed small enough for a slow link to carry within a heartbeat.
	revocationsAtOnce = 2000
	// leastKeep is the shortest that a guard keeps a revocation, for a server whose clock is behind.
	leastKeep = 5 * time.Minute
)

// A Feed is one message to a guard. In a heartbeat only Position is set.
type Feed struct {
	Position string // see [Proof]

	// These are set in the first message, and when one of them has changed.
	Guard       *Guard
	Destination *policy.Destination
	Logins      []string // see [Trust]
	Roots       []TrustedRoot
	// HostGeneration is that of the root that signs host certificates, or 0.
	HostGeneration int

	Revoked []string      // more entries for the guard's [SerialSet]
	KeepFor time.Duration // how long it must keep them
	// More means that further entries follow. Without it, the guard has all up to Revision.
	More     bool
	Revision int64
}

// Heartbeat reports whether the message says only that the guard is current.
func (f *Feed) Heartbeat() bool { return f.Destination == nil && f.Revision == 0 && !f.More }

// A TrustedRoot is one root that a destination's servers must trust.
type TrustedRoot struct {
	Generation int
	Text       string // its part of the trust file
}

// A follower is one guard's stream.
type follower struct {
	send func(*Feed) error

	// What the guard has.
	settings feedSettings
	revision int64
}

type feedSettings struct {
	destination    *policy.Destination
	roots          string
	hostGeneration int
}

// Follow sends a guard what it lacks, given the revision that it has: at once, whenever
// something changes, and with a heartbeat in between. It returns when the guard loses its
// standing, when the CA can no longer tell what is current, or when the CA stops.
func (c *CA) Follow(ctx context.Context, caller *Caller, revision int64, send func(*Feed) error) error {
	if err := c.requireRole(ctx, caller, "Follow", policy.RoleGuard); err != nil {
		return err
	}
	f := &follower{send: send, revision: revision}
	if revision < 0 || revision > caller.snapshot.RevocationVersion {
		f.revision = 0
	}
	beat := time.NewTicker(protocol.Heartbeat)
	defer beat.Stop()
	for beatDue := false; ; {
		changed := *c.changed.Load() // Before looking, so that no change falls in between.
		caller, err := c.authenticate(ctx, Proof{Key: caller.Key})
		if err != nil {
			return err
		} else if caller.Guard == nil {
			return c.Forbid(ctx, caller, "Follow", policy.RoleGuard)
		}
		if err := c.updateFollower(ctx, f, caller, beatDue); err != nil {
			return err
		}
		select {
		case <-changed:
			beatDue = false
		case <-beat.C:
			beatDue = true
		case <-c.stopped:
			return errStopping()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (c *CA) updateFollower(ctx context.Context, f *follower, caller *Caller, beatDue bool) error {
	v, name := caller.snapshot, caller.Guard.Destination
	a, d := v.clients(name), v.policy.Destinations[name]
	if a == nil || d == nil {
		return nil // The destination is being added or removed, and the next view will say which.
	}
	settings := feedSettings{d, a.trustFile(), v.hosts(name).generation()}
	current := settings == f.settings && v.revisions[name] <= f.revision
	if current && !beatDue {
		return nil
	}
	position, err := c.position(ctx, v)
	if err != nil {
		return err
	}
	feed := &Feed{Position: position}
	if current {
		return f.send(feed)
	}
	if settings != f.settings {
		feed.Guard, feed.Destination, feed.Logins = caller.Guard, d, v.policy.Logins(name)
		feed.Roots, feed.HostGeneration = a.roots(), settings.hostGeneration
	}
	for from := (Revocation{Revision: f.revision + 1}); ; feed = (&Feed{Position: position}) {
		page, err := c.store.Revocations(ctx, name, from, revocationsAtOnce)
		if err != nil {
			return storeError(err)
		}
		_, settled := c.readClock()
		for _, r := range page {
			feed.Revoked = append(feed.Revoked, r.Serials)
			feed.KeepFor = max(feed.KeepFor, r.KeepUntil.Sub(settled), leastKeep)
			from = r
		}
		if len(page) < revocationsAtOnce {
			feed.Revision = v.RevocationVersion
			f.settings, f.revision = settings, v.RevocationVersion
			return f.send(feed)
		}
		feed.More = true
		if err := f.send(feed); err != nil {
			return err
		}
	}
}

func errStopping() error {
	return ca.Errorf(ca.Unreachable, "the CA is stopping").WithHint("connect again")
}

// wakeFeeds wakes all who wait on c.changed.
func (c *CA) wakeFeeds() {
	if old := c.changed.Swap(new(make(chan struct{}))); old != nil {
		close(*old)
	}
}
