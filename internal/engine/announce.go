package engine

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	announceEvery = 250 * time.Millisecond
	announceAgain = 30 * time.Second // at the longest, after failures
	announceCalls = 4
	announceTurn  = 5 * time.Second // for which one replica has a request to itself
)

// keepAnnouncing tells of each pending request until that succeeds or it is
// pending no more. It goes by the store, so a crash loses none and may repeat one.
func (c *CA) keepAnnouncing(ctx context.Context) {
	for wait := announceEvery; c.announcer != nil; {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
		err := c.announcePending(ctx)
		c.unannounced.Store(&err)
		wait = min(2*wait, announceAgain)
		if err == nil {
			wait = announceEvery
		}
	}
}

func (c *CA) announcePending(ctx context.Context) error {
	list, err := c.store.Approvals(ctx, ApprovalFilter{State: Pending, Unannounced: true, LiveAt: c.now(), Limit: 100})
	var g errgroup.Group
	g.SetLimit(announceCalls)
	for _, a := range list {
		g.Go(func() error {
			if !c.acquireLease(ctx, "announce/"+a.ID, announceTurn) {
				return nil
			}
			if err := c.announcer(ctx, a); err != nil {
				return err
			}
			return c.commit(ctx, func(t *txn) error { return t.MarkAnnounced(t.ctx, a.ID) })
		})
	}
	return errors.Join(storeError(err), g.Wait())
}
