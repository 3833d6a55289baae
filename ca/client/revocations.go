package client

import (
	"maps"
	"slices"
	"time"

	"github.com/mayfly-ca/mayfly/internal/protocol"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const sweepEvery = time.Minute

// revocations are all that a guard has been sent. It drops one only when its time is up, by a clock
// that never jumps, so that no CA can take a revocation back. Only the goroutine that follows uses them.
type revocations struct {
	// Both only grow until a sweep replaces them, so every State can share them.
	set  *protocol.SerialSet
	list []string

	until   map[string]time.Time
	sweptAt time.Time
}

func newRevocations() *revocations {
	return &revocations{set: &protocol.SerialSet{}, until: map[string]time.Time{}, sweptAt: time.Now()}
}

func (r *revocations) add(feed *pb.Feed, now time.Time) {
	until := now.Add(protocol.MaxSessionTTL) // No credential, and no command, outlasts a session.
	if feed.GetKeepFor() != nil {
		until = now.Add(feed.GetKeepFor().AsDuration())
	}
	for _, entry := range feed.GetRevoked() {
		if r.set.Add(entry) {
			r.list = append(r.list, entry)
		}
		if until.After(r.until[entry]) {
			r.until[entry] = until
		}
	}
}

// sweep drops those whose time is up, now and then, and reports whether there were any.
func (r *revocations) sweep(now time.Time) bool {
	if now.Sub(r.sweptAt) < sweepEvery {
		return false
	}
	r.sweptAt = now
	maps.DeleteFunc(r.until, func(_ string, until time.Time) bool { return now.After(until) })
	if len(r.until) == len(r.list) {
		return false
	}
	r.set, r.list = &protocol.SerialSet{}, slices.Sorted(maps.Keys(r.until))
	for _, entry := range r.list {
		r.set.Add(entry)
	}
	return true
}
