package engine

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
)

const (
	maintainEvery = 5 * time.Second
	unreadyEvery  = time.Second
	advanceEvery  = 250 * time.Millisecond
	checkEvery    = time.Minute // how old the holder's word on a key may get
	// A key holder that needs longer has its remaining keys looked at next time.
	maintainTimeout = 30 * time.Second
	probeLimit      = 6 * time.Second // a store that takes longer is not ready
	deleteTimeout   = 2 * time.Second // likewise, for a large pruning
)

// Stopping is closed once the CA is told to stop.
func (c *CA) Stopping() <-chan struct{} { return c.stopped }

// Run keeps the CA's issuers and its own certificate fresh, carries rotations on, signs
// checkpoints, sweeps sessions and announces approvals, until ctx ends. Each round compares state with the
// clock, so a missed one costs nothing, and neither does a crash.
func (c *CA) Run(ctx context.Context) {
	context.AfterFunc(ctx, func() { close(c.stopped) })
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { c.followChanges(ctx) })
	loops.Go(func() { c.keepWitnessCurrent(ctx) })
	loops.Go(func() { c.keepAnnouncing(ctx) })
	for name := range c.environments {
		loops.Go(func() { c.keepSweeping(ctx, name) })
	}
	upkeep, advance := time.NewTicker(maintainEvery), time.NewTicker(advanceEvery)
	defer upkeep.Stop()
	defer advance.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-upkeep.C:
			upkeep.Reset(maintainEvery)
			if !c.maintain(ctx, false).Ready {
				upkeep.Reset(unreadyEvery)
			}
		case <-advance.C:
			// After a failure a step is tried at the slower pace, since each try may leave a key behind.
			err := c.advance(ctx)
			advance.Reset(advanceEvery)
			if err != nil && ctx.Err() == nil {
				c.log.WarnContext(ctx, "a rotation cannot go on", "problem", err, "cause", errors.Unwrap(err))
				advance.Reset(maintainEvery)
			}
		}
	}
}

// maintain really commits and really signs, then renews what is due.
func (c *CA) maintain(ctx context.Context, checkAll bool) *Health {
	c.maintenanceMu.Lock()
	defer c.maintenanceMu.Unlock()
	round, cancel := context.WithTimeout(ctx, maintainTimeout)
	defer cancel()

	h := &Health{}
	probing, stop := context.WithTimeout(ctx, probeLimit)
	defer stop()
	storeErr := c.heartbeatReplica(probing)
	if storeErr == nil {
		storeErr = c.deleteExpired(probing)
	}
	roomErr := c.maintainReserve(probing)
	v, err := c.current(probing)
	if err != nil {
		v, storeErr = c.snapshot.Load(), err
	}
	probe := sha256.Sum256([]byte("mayfly health probe"))
	_, keysErr := c.keys.Sign(round, v.own().active.key, probe[:])
	failures := []error{storeErr, keysErr}
	var sealErr error
	if keysErr == nil && storeErr == nil {
		failures = append(failures, c.renewAll(round, v, checkAll)...)
		sealErr = c.saveWitness(round)
	}
	if v.PolicyVersion == 0 {
		failures = append(failures, errNoPolicy())
	}
	if slices.Contains(v.blocks, recoveryLock) {
		failures = append(failures, errRecoveryLock())
	}
	failures = append(failures, v.checkServing(policy.RoleAgent))
	h.Ready = errors.Join(failures...) == nil && c.checkDiskSpace() == nil
	h.Serving = storeErr == nil && v.PolicyVersion != 0 && v.checkServing(policy.RoleAgent) == nil && (keysErr == nil || v.hasIntermediate(c.now()))
	for _, err := range slices.Concat(failures, []error{roomErr, sealErr, c.keys.Warning()}, sorted(c.warnings(round, v, storeErr == nil))) {
		if err != nil && (len(h.Problems) == 0 || h.Problems[len(h.Problems)-1].Error() != err.Error()) {
			h.Problems = append(h.Problems, ca.AsError(err))
		}
	}
	if ctx.Err() == nil {
		c.logChanges(c.health.Swap(h), h)
	}
	return h
}

func (c *CA) deleteExpired(ctx context.Context) error {
	c.rates.deleteIdle(c.now())
	c.snapshot.Load().callers.deleteExpired(c.now())
	for more, began := true, time.Now(); more && time.Since(began) < deleteTimeout; {
		var err error
		more, err = commitValue(ctx, c, nil, func(t *txn) (bool, error) { return t.DeleteExpired(t.ctx, t.settled) })
		if err != nil {
			return err
		}
	}
	return nil
}

// renewAll tends every authority, and returns one error for each that failed.
func (c *CA) renewAll(ctx context.Context, v *snapshot, checkAll bool) []error {
	var (
		g        errgroup.Group
		mu       sync.Mutex
		failures []error
	)
	g.SetLimit(holderCalls)
	for _, a := range v.authorities {
		g.Go(func() error {
			if err := c.renew(ctx, v, a, checkAll); err != nil {
				e := ca.AsError(err)
				mu.Lock()
				defer mu.Unlock()
				failures = append(failures, ca.Errorf(e.Reason, "%s: %s", a, e.Message).WithHint("%s", e.Hint).WithCause(e.Unwrap()))
			}
			return nil
		})
	}
	_ = g.Wait()
	return sorted(failures)
}

func sorted(list []error) []error {
	slices.SortFunc(list, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return list
}

func (c *CA) renew(ctx context.Context, v *snapshot, a *loadedAuthority, checkAll bool) error {
	if err := ctx.Err(); err != nil {
		return ca.Errorf(ca.KeysUnavailable, "the key holder is too slow").WithHint("look at its load").WithCause(err)
	}
	now, r := c.now(), a.active
	verdict := r.lastCheck.Load()
	if checkAll || verdict == nil || verdict.err != nil || now.Sub(verdict.at) >= checkEvery {
		verdict = c.checkKey(ctx, r)
	}
	if verdict.err != nil {
		return verdict.err
	}
	if a.Purpose == rotation.ForCA {
		return c.renewServerCertificate(ctx)
	}
	if d := v.policy.Destinations[a.Destination]; a.Purpose != rotation.ForClients || d == nil || !usesIntermediate(d) {
		return nil
	}
	if i := r.intermediate.Load(); i != nil && !dueForRenewal(i.Intermediate, intermediateTTL, now) {
		return nil
	}
	return c.renewIntermediate(ctx, a)
}

// hasIntermediate reports whether anything can be signed without the key holder.
func (v *snapshot) hasIntermediate(now time.Time) bool {
	for _, a := range v.authorities {
		if a.active.hasIntermediate(now) {
			return true
		}
	}
	return false
}
