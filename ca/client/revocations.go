package client

import (
	"maps"
	"slices"
	"time"

	"github.com/mayfly-ca/mayfly/internal/protocol"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const sweepEvery = time.Minute

// revocations holds every revocation that a guard has been sent. An entry is dropped only when it expires by the
// monotonic clock, so that no CA can take a revocation back. Only the goroutine that follows the feed uses it.
type revocations struct {
	// The set and the list only grow until a sweep replaces them, so every State can share them.
	set  *protocol.SerialSet
	list []string

	until   map[string]time.Time // when each entry may be dropped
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

// sweep drops the expired entries, at most once in sweepEvery, and reports whether it dropped any.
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
