package ca

import (
	"context"
	"time"
)

// Heartbeat is the longest that a guard's feed stays quiet.
const Heartbeat = time.Second

// A Feed is all that a guard must know.
type Feed struct {
	Guard       *Guard
	Destination *Destination
	Logins      []string // see [Trust]
	Roots       []Root
	// HostGeneration is that of the root that signs host certificates, or 0.
	HostGeneration int
	Revoked        []string // serials
	Revision       int64    // the seq of the newest revocation among them
}

// A Root is one root that a destination's servers must trust.
type Root struct {
	Generation int
	Text       string // its part of the trust file
}

// Follow sends a guard its feed: at once, whenever it changes, and as nil at
// each heartbeat in between. It returns when the guard loses its standing, when
// the CA can no longer tell what is current, or when the CA stops.
func (c *CA) Follow(ctx context.Context, caller *Caller, send func(*Feed) error) error {
	var (
		seen *view
		sent struct {
			destination    *Destination
			roots          string
			hostGeneration int
			revision       int64
		}
	)
	beat := time.NewTicker(Heartbeat)
	defer beat.Stop()
	for quiet := false; ; {
		changed := *c.changed.Load() // Before looking, so that no change falls in between.
		caller, err := c.authenticate(ctx, Proof{Key: caller.Key})
		if err != nil {
			return err
		} else if caller.Guard == nil {
			return c.Forbid(ctx, caller, "Follow", RoleGuard)
		}
		var feed *Feed
		v, name := caller.view, caller.Guard.Destination
		if now := sent; v != seen && v.clients(name) != nil && v.policy.Destinations[name] != nil {
			now.destination, now.roots, now.hostGeneration = v.policy.Destinations[name], v.clients(name).trustFile(), v.hosts(name).generation()
			if now.revision, err = c.store.Revision(ctx, name); err != nil {
				return storeError(err)
			}
			if now != sent {
				feed = &Feed{Guard: caller.Guard, Destination: now.destination, Logins: v.policy.logins(name), Roots: v.clients(name).roots(), HostGeneration: now.hostGeneration, Revision: now.revision}
				if feed.Revoked, err = c.store.Revoked(ctx, Target{ByDestination, name}); err != nil {
					return storeError(err)
				}
			}
			seen, sent = v, now
		}
		if feed != nil || quiet && v == seen {
			if err := send(feed); err != nil {
				return err
			}
		}
		select {
		case <-changed:
			quiet = false
		case <-beat.C:
			quiet = true
		case <-c.stopped:
			return errStopping()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func errStopping() error { return Errorf(Unreachable, "the CA is stopping").WithHint("connect again") }

// wakeFeeds wakes all who wait on c.changed.
func (c *CA) wakeFeeds() {
	if old := c.changed.Swap(new(make(chan struct{}))); old != nil {
		close(*old)
	}
}
