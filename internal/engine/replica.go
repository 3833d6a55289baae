package engine

import (
	"context"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

// Replicas are equal, and share nothing but the store. No decision depends on one replica hearing of another's
// change, because each commit checks the head under its lock. Replicas poll the head only for the sake of what
// commits nothing: reads, and the streams to guards and brokers.
const pollEvery = 100 * time.Millisecond

// observeHead notes a head that the store has shown, and wakes the streams if its versions are new.
func (c *CA) observeHead(head Head) {
	for {
		old := c.latest.Load()
		if head.Seq <= old.Seq {
			return // Versions change only with a record.
		}
		if c.latest.CompareAndSwap(old, &head) {
			if old.Versions != head.Versions {
				c.notifyChange()
			}
			return
		}
	}
}

// notifyChange wakes all who wait on c.changed.
func (c *CA) notifyChange() {
	if old := c.changed.Swap(new(make(chan struct{}))); old != nil {
		close(*old)
	}
}

// nextChange returns a channel that is closed when the versions next change, or the store fails.
// Call it before reading the state, so that no change falls in between.
func (c *CA) nextChange() <-chan struct{} { return *c.changed.Load() }

// checkNotBehind fails if the store's head is older than a head that it showed earlier. The database was then
// restored, or has failed over to a lagging copy, and this process stops serving for good.
func (c *CA) checkNotBehind(head Head, seen *Head) error {
	if head.Seq < seen.Seq {
		c.behind.CompareAndSwap(nil, errBehind("it ends at record %d, and had %d", head.Seq, seen.Seq))
	} else if head.Epoch != seen.Epoch && seen.Seq > 0 {
		recovered := ca.Errorf(ca.StoreBehind, "the database was restored and recovered while this server ran")
		c.behind.CompareAndSwap(nil, recovered.WithHint("restart it"))
	}
	if err := c.behind.Load(); err != nil {
		return err
	}
	return nil
}

// refreshHead reads the head. Concurrent calls share one read.
func (c *CA) refreshHead(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return storeError(c.heads.Do(ctx, struct{}{}))
}

func (c *CA) readHead([]struct{}) error {
	seen := c.latest.Load()
	head, err := c.store.Head(context.Background())
	if err != nil {
		return err
	}
	if err := c.checkNotBehind(head, seen); err != nil {
		return err
	}
	c.observeHead(head)
	return nil
}

// catchUp returns a snapshot with everything that any replica had committed when it was called.
func (c *CA) catchUp(ctx context.Context) (*snapshot, error) {
	if c.shared {
		if err := c.refreshHead(ctx); err != nil {
			return nil, err
		}
	}
	return c.current(ctx)
}

// followChanges wakes brokers' streams and renews the listener's certificate after a change by any replica.
func (c *CA) followChanges(ctx context.Context) {
	var poll <-chan time.Time
	if c.shared {
		poll = time.Tick(pollEvery)
	}
	seen := c.latest.Load()
	for {
		changed := c.nextChange()
		if head := c.latest.Load(); head.Versions != seen.Versions {
			c.wakeAffectedSessions(ctx, seen, head)
			if head.RootVersion != seen.RootVersion {
				go func() { _ = c.renewServerCertificate(ctx) }() // If this fails, maintenance tries again.
			}
			seen = head
		}
		select {
		case <-changed:
		case <-poll:
			if _, err := c.catchUp(ctx); err != nil {
				c.storeFailures.Add(1) // No stream may claim to be current while the store cannot be read.
			}
		case <-ctx.Done():
			return
		}
	}
}

// acquireLease reports whether this replica is the first to ask for a job in the current period.
func (c *CA) acquireLease(ctx context.Context, job string, period time.Duration) bool {
	if !c.shared {
		return true
	}
	start := c.now().Truncate(period)
	first, err := commitValue(ctx, c, nil, func(t *txn) (bool, error) {
		return t.claimNonce("turn/"+job, start.UTC().Format(time.RFC3339Nano), "", start.Add(2*period))
	})
	return first && err == nil
}
