package client

import (
	"cmp"
	"context"
	"time"

	"github.com/mayfly-ca/mayfly/internal/protocol/follow"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// A feed that misses this many heartbeats is on a dead connection.
const missedBeats = 5

// A feedReader turns the messages of a guard's feed into States. Only the goroutine that follows the feed uses it.
type feedReader struct {
	guard       *Guard
	revocations *revocations

	// These two start afresh with each stream.
	settings *State // the roots and names that the stream has sent
	caughtUp bool   // The stream has sent every revocation, so a heartbeat confirms the state.
}

// open asks for the changes since the guard's current State.
func (f *feedReader) open(ctx context.Context) (follow.Stream[*pb.FollowResponse], error) {
	f.settings = nil
	f.caughtUp = false
	request := &pb.FollowRequest{Incremental: true, Revision: f.guard.State().GetRevision()}
	return f.guard.client.API.Follow(ctx, request)
}

// handle applies one message. A message with no feed is a heartbeat.
func (f *feedReader) handle(message *pb.FollowResponse) error {
	now := time.Now()
	feed := message.GetFeed()
	if feed != nil {
		f.revocations.add(feed, now)
		f.caughtUp = !feed.GetMore()
		if feed.GetDestination() != nil || f.settings == nil {
			settings, err := newState(feed)
			if err != nil {
				return err // The last good State stays, and goes stale.
			}
			f.settings = settings
		}
	}
	if !f.caughtUp {
		return nil
	}
	// The new State is stored before it is confirmed, so that an old State never passes for fresh.
	g := f.guard
	old := g.State()
	if swept := f.revocations.sweep(now); swept || feed != nil {
		g.state.Store(f.settings.with(f.revocations, cmp.Or(feed, old.Feed).GetRevision()))
	}
	g.feed.Confirm(now)
	if old != g.State() {
		close(old.Replaced)
	}
	return nil
}
