package engine

import (
	"context"
	"time"

	"github.com/mayfly-ca/mayfly/internal/plumbing/sleep"

	"golang.org/x/sync/errgroup"
)

const (
	announceEvery   = 250 * time.Millisecond
	maxAnnounceWait = 30 * time.Second // after failures
	announceCalls   = 4
	announceLease   = 5 * time.Second // how long one replica has a request to itself
)

// keepAnnouncing announces each pending request, and tries again until that succeeds or the request is decided.
// It works from the store, so a crash loses no announcement, but may repeat one.
func (c *CA) keepAnnouncing(ctx context.Context) {
	if c.announcer == nil {
		return
	}
	for wait := announceEvery; sleep.For(ctx, wait); {
		err := c.announcePending(ctx)
		c.announceErr.Store(&err)
		wait = min(2*wait, maxAnnounceWait)
		if err == nil {
			wait = announceEvery
		}
	}
}

func (c *CA) announcePending(ctx context.Context) error {
	list, err := c.store.Approvals(ctx, ApprovalFilter{State: Pending, Unannounced: true, LiveAt: c.now(), Limit: 100})
	if err != nil {
		return storeError(err)
	}
	var g errgroup.Group
	g.SetLimit(announceCalls)
	for _, a := range list {
		g.Go(func() error {
			if !c.acquireLease(ctx, "announce/"+a.ID, announceLease) {
				return nil
			}
			if err := c.announcer(ctx, a); err != nil {
				return err
			}
			return c.commit(ctx, func(t *txn) error { return t.write().MarkAnnounced(t.ctx, a.ID) })
		})
	}
	return g.Wait()
}
