package engine

import (
	"context"
	"time"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

const (
	// revocationsAtOnce keeps one message of a feed small enough for a slow link to carry within a heartbeat.
	revocationsAtOnce = 2000
	// minKeepFor is the shortest time for which a guard keeps a revocation, in case its server's clock is behind.
	minKeepFor = 5 * time.Minute
)

// A FeedMessage is one message to a guard. A heartbeat has only a Position.
type FeedMessage struct {
	// Position is the ledger's position, which the guard sends back so that the CA notices a restored database.
	Position string

	// These are set in the first message, and whenever one of them has changed.
	Guard       *Guard
	Destination *policy.Destination
	Logins      []string // see [Trust]
	Roots       []TrustedRoot
	// HostGeneration is the generation of the root that signs host certificates, or 0.
	HostGeneration int

	Revoked []string      // new entries for the guard's [protocol.SerialSet]
	KeepFor time.Duration // how long the guard must keep them
	// More means that further entries follow. Without it, the guard now has every revocation up to Revision.
	More     bool
	Revision int64 // the RevocationVersion that the guard has now reached
}

// Heartbeat reports whether the message says only that the guard is current.
func (f *FeedMessage) Heartbeat() bool { return f.Destination == nil && f.Revision == 0 && !f.More }

// A TrustedRoot is one root that a destination's servers must trust.
type TrustedRoot struct {
	Generation int
	Text       string // its part of the trust file
}

// A follower is a guard that is following its feed, with what it has been sent so far.
type follower struct {
	send     func(*FeedMessage) error
	settings feedSettings
	revision int64
}

type feedSettings struct {
	destination    *policy.Destination
	roots          string
	hostGeneration int
}

// Follow sends a guard its destination's roots and the revocations made after revision, and then each change.
// It returns only with an error; see [CA.serveStream].
func (c *CA) Follow(ctx context.Context, caller *Caller, revision int64, send func(*FeedMessage) error) error {
	if err := c.requireRole(ctx, caller, "Follow", policy.RoleGuard); err != nil {
		return err
	}
	f := &follower{send: send, revision: revision}
	if revision < 0 || revision > caller.snapshot.RevocationVersion {
		f.revision = 0
	}
	return c.serveStream(ctx, caller, stream{
		heartbeat:  protocol.Heartbeat,
		nextChange: c.nextChange,
		update: func(caller *Caller, heartbeatDue bool) error {
			return c.updateFollower(ctx, f, caller, heartbeatDue)
		},
	})
}

func (c *CA) updateFollower(ctx context.Context, f *follower, caller *Caller, heartbeatDue bool) error {
	snap := caller.snapshot
	name := caller.Guard.Destination
	a := snap.clientAuthority(name)
	d := snap.policy.Destinations[name]
	if a == nil || d == nil {
		return nil // The destination is being added or removed, and the next snapshot will say which.
	}
	hostGeneration := snap.hostAuthority(name).generation()
	settings := feedSettings{destination: d, roots: a.trustFile(), hostGeneration: hostGeneration}
	upToDate := settings == f.settings && snap.revisions[name] <= f.revision
	if upToDate && !heartbeatDue {
		return nil
	}
	position, err := c.position(ctx, snap)
	if err != nil {
		return err
	}
	feed := &FeedMessage{Position: position}
	if upToDate {
		return f.send(feed)
	}
	if settings != f.settings {
		feed.Guard = caller.Guard
		feed.Destination = d
		feed.Logins = snap.policy.Logins(name)
		feed.Roots = a.roots()
		feed.HostGeneration = settings.hostGeneration
		f.settings = settings
	}
	return c.sendRevocations(ctx, f, feed, snap)
}

// sendRevocations sends the revocations that the guard lacks, a page at a time. The first page goes in feed.
func (c *CA) sendRevocations(ctx context.Context, f *follower, feed *FeedMessage, snap *snapshot) error {
	last := Revocation{Revision: f.revision + 1}
	for {
		page, err := c.store.Revocations(ctx, f.settings.destination.Name, last, revocationsAtOnce)
		if err != nil {
			return storeError(err)
		}
		_, settled := c.readClock()
		for _, r := range page {
			feed.Revoked = append(feed.Revoked, r.Serials)
			feed.KeepFor = max(feed.KeepFor, r.KeepUntil.Sub(settled), minKeepFor)
			last = r
		}
		if len(page) < revocationsAtOnce {
			f.revision = snap.RevocationVersion
			feed.Revision = f.revision
			return f.send(feed)
		}
		feed.More = true
		if err := f.send(feed); err != nil {
			return err
		}
		feed = &FeedMessage{Position: feed.Position}
	}
}
