package engine

import (
	"sync"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/rotation"
)

const (
	// clockNoise is how far two readings may differ from the time that passed between them.
	clockNoise = time.Second
	// clockTolerance is how far a clock may be out before the status says so.
	clockTolerance = 10 * time.Second
	// believeAfter is how long the wall clock must keep to a later time before the CA deletes anything by it.
	believeAfter = 15 * time.Minute
)

// A clock protects what cannot be undone from a wall clock that jumps ahead.
//
// Requests are decided by the wall clock, but deletions and the waits of a rotation use the settled time. The settled
// time follows the wall clock backwards at once. It moves forwards only as fast as the process's uptime, until a jump
// has lasted believeAfter. Each commit stores it, so a server that starts with a wrong clock continues from there.
type clock struct {
	now    func() time.Time
	uptime func() time.Duration

	mu sync.Mutex
	// These are the time at which the uptime was zero: by the settled time, and by the last reading of the wall clock.
	origin, wallOrigin time.Time
	steadySince        time.Duration // the uptime at which wallOrigin last changed
	jumped             bool          // this process saw the jump that origin has not followed
	lead               time.Duration // by how much the wall clock is ahead of the slowest replica's
}

// read returns the wall clock, and the settled time given the head that the store last showed.
func (k *clock) read(head *Head) (now, settled time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	now = k.now().UTC().Truncate(time.Microsecond)
	uptime := k.uptime()
	wallOrigin := now.Add(-uptime)

	stored := head.Settled
	if k.origin.IsZero() && stored.IsZero() {
		// A new store has no time at all, and a migrated store has only the time of its last commit.
		if stored = head.Time; stored.IsZero() {
			stored = now
		}
	}
	if origin := stored.Add(-uptime); origin.After(k.origin) {
		k.origin = origin
	}
	if step := wallOrigin.Sub(k.wallOrigin); step.Abs() > clockNoise {
		k.steadySince = uptime
		k.jumped = k.jumped || !k.wallOrigin.IsZero() && step > clockTolerance
	}
	k.wallOrigin = wallOrigin
	if wallOrigin.Sub(k.origin) <= clockNoise || uptime-k.steadySince >= believeAfter {
		k.origin = wallOrigin
		k.jumped = false
	}
	return now, earlier(k.origin.Add(uptime), now.Add(-k.lead)).Truncate(time.Microsecond)
}

func (k *clock) setLead(lead time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.lead = lead
}

// suspect reports whether there is evidence that the wall clock is ahead.
func (k *clock) suspect() (jumped, leads bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.jumped, k.lead > 0
}

func (c *CA) readClock() (now, settled time.Time) { return c.clock.read(c.latest.Load()) }

// likelyNow is the best guess at the true time, for telling an operator what is still valid.
func (c *CA) likelyNow() time.Time {
	now, settled := c.readClock()
	if jumped, leads := c.clock.suspect(); jumped || leads {
		return settled
	}
	return now
}

func (c *CA) clockWarnings(snap *snapshot) (list []error) {
	const remedy = "check the time service on every server of the CA"
	now, settled := c.readClock()
	if jumped, _ := c.clock.suspect(); jumped && now.Sub(settled) > clockTolerance {
		const hint = "%s; for %d minutes the CA deletes and retires nothing by the new time"
		list = append(list, ca.Errorf(ca.ClockSuspect, "this server's clock has jumped ahead").
			WithHint(hint, remedy, believeAfter/time.Minute))
	}
	if last := c.latest.Load().Time; last.Sub(now) > clockTolerance {
		const problem = "the ledger has reached %s, which is ahead of this server's clock"
		list = append(list, ca.Errorf(ca.ClockSuspect, problem, last.Format(time.RFC3339)).
			WithHint("%s; if it is right now, only the times of records are wrong, until the clock gets there", remedy))
	}
	for _, a := range snap.authorities {
		if cert := a.active.Certificate; cert != nil && now.Before(cert.NotBefore) {
			start := cert.NotBefore.Format(time.RFC3339)
			list = append(list, ca.Errorf(ca.ClockSuspect, "the root of %s is not valid before %s", a, start).
				WithHint("%s; if it is right now, wait or run `%s --compromised`", remedy, a.Command(rotation.Auto)))
		}
	}
	return list
}
