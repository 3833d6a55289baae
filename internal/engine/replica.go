package engine

import (
	"context"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

// Replicas are equal, and share nothing but the store. No decision rests on one
// hearing of another's change, since each commit checks the head under its
// lock. Hearing is for what commits nothing: reads, and the feeds of guards and brokers.
const pollEvery = 100 * time.Millisecond

// observeHead notes a head that the store has shown, and wakes the feeds if its versions are new.
func (c *CA) observeHead(head Head) {
	for {
		old := c.latest.Load()
		if head.Seq <= old.Seq {
			return // Versions change only with a record.
		}
		if c.latest.CompareAndSwap(old, &head) {
			if old.Versions != head.Versions {
				c.wakeFeeds()
			}
			return
		}
	}
}

// checkNotBehind fails unless the store's head is as far on as one that it showed before
// it was asked. If it is not, the database was restored or has failed over to a
// copy that lagged, and this process serves no more.
func (c *CA) checkNotBehind(head Head, seen *Head) error {
	if head.Seq < seen.Seq {
		c.behind.CompareAndSwap(nil, errBehind("it ends at record %d, and had %d", head.Seq, seen.Seq))
	} else if head.Epoch != seen.Epoch && seen.Seq > 0 {
		c.behind.CompareAndSwap(nil, ca.Errorf(ca.StoreBehind, "the database was restored and recovered while this server ran").WithHint("restart it"))
	}
	if err := c.behind.Load(); err != nil {
		return err
	}
	return nil
}

// readHead is the one read that all who wait to catch up share.
func (c *CA) readHead([]struct{}) error {
	seen := c.latest.Load()
	head, err := c.store.Head(context.Background())
	if err == nil {
		err = c.checkNotBehind(head, seen)
	}
	if err == nil {
		c.observeHead(head)
	}
	return err
}

func (c *CA) askHead(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return storeError(c.heads.Do(ctx, struct{}{}))
}

// catchUp returns a view with all that any replica had committed when it was called.
func (c *CA) catchUp(ctx context.Context) (*snapshot, error) {
	if c.shared {
		if err := c.askHead(ctx); err != nil {
			return nil, err
		}
	}
	return c.current(ctx)
}

// followChanges does what a change calls for, whichever replica made it.
func (c *CA) followChanges(ctx context.Context) {
	var poll <-chan time.Time
	if c.shared {
		poll = time.Tick(pollEvery)
	}
	for seen := c.latest.Load(); ; {
		changed := *c.changed.Load() // Before looking, so that no change falls in between.
		if now := c.latest.Load(); now.Versions != seen.Versions {
			c.wakeConcerned(ctx, seen, now)
			if now.RootVersion != seen.RootVersion {
				go func() { _ = c.renewServerCertificate(ctx) }() // What fails here, upkeep tries again.
			}
			seen = now
		}
		select {
		case <-changed:
		case <-poll:
			if _, err := c.catchUp(ctx); err != nil {
				c.storeFailures.Add(1) // So that no feed vouches for what it cannot know.
			}
		case <-ctx.Done():
			return
		}
	}
}

// acquireLease reports whether this replica is the first to want a chore in this period.
func (c *CA) acquireLease(ctx context.Context, chore string, period time.Duration) bool {
	if !c.shared {
		return true
	}
	start := c.now().Truncate(period)
	first, err := commitValue(ctx, c, nil, func(t *txn) (bool, error) {
		return t.UseNonce(t.ctx, "turn/"+chore, start.UTC().Format(time.RFC3339Nano), "", start.Add(2*period))
	})
	return first && err == nil
}
