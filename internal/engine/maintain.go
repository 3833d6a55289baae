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
	unreadyEvery  = time.Second // in place of maintainEvery, while the CA is not ready
	advanceEvery  = 250 * time.Millisecond
	checkKeyEvery = time.Minute // how often the key holder is asked whether a key is still safe

	maintainTimeout = 30 * time.Second // keys that were not checked by then are checked in the next round
	probeTimeout    = 6 * time.Second  // a store that takes longer is not ready
	deleteTimeout   = 2 * time.Second  // rows that were not deleted by then are deleted in the next round
)

// Stopping is closed once the CA is told to stop.
func (c *CA) Stopping() <-chan struct{} { return c.stopped }

// Run does the CA's background work until ctx ends. It renews the intermediates and the CA's own certificate,
// advances rotations, signs checkpoints, sweeps sessions and announces approvals. Each round compares the stored
// state with the clock, so neither a missed round nor a crash loses anything.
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
	maintain := time.NewTicker(maintainEvery)
	defer maintain.Stop()
	advance := time.NewTicker(advanceEvery)
	defer advance.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-maintain.C:
			maintain.Reset(maintainEvery)
			if !c.maintain(ctx, false).Ready {
				maintain.Reset(unreadyEvery)
			}
		case <-advance.C:
			err := c.advance(ctx)
			advance.Reset(advanceEvery)
			if err != nil && ctx.Err() == nil {
				c.log.WarnContext(ctx, "a rotation cannot go on", "problem", err, "cause", errors.Unwrap(err))
				advance.Reset(maintainEvery) // Try less often, since each try may leave a key behind.
			}
		}
	}
}

// maintain runs one round of maintenance. It tests the store with a real commit and the key holder with a real
// signature, and then renews what is due. With checkAll it also asks the key holder about every root.
func (c *CA) maintain(ctx context.Context, checkAll bool) *Health {
	c.maintenanceMu.Lock()
	defer c.maintenanceMu.Unlock()
	round, cancel := context.WithTimeout(ctx, maintainTimeout)
	defer cancel()

	snap, diskErr, storeErr := c.maintainStore(ctx)
	probe := sha256.Sum256([]byte(healthProbe))
	_, keysErr := c.keys.Sign(round, snap.own().active.key, probe[:])
	failures := []error{storeErr, keysErr} // These make the CA unready.
	var witnessErr error
	if keysErr == nil && storeErr == nil {
		failures = append(failures, c.renewAll(round, snap, checkAll)...)
		witnessErr = c.saveWitness(round)
	}
	if snap.PolicyVersion == 0 {
		failures = append(failures, errNoPolicy())
	}
	if snap.blocks.has(recoveryLock) {
		failures = append(failures, errRecoveryLock())
	}
	notServing := snap.checkServing(policy.RoleAgent)
	failures = append(failures, notServing)
	warnings := []error{diskErr, witnessErr, c.keys.Warning()}
	warnings = append(warnings, sortErrors(c.warnings(round, snap, storeErr == nil))...)

	canSign := keysErr == nil || snap.hasIntermediate(c.now())
	h := &Health{
		Ready:    errors.Join(failures...) == nil && c.checkDiskSpace() == nil,
		Serving:  storeErr == nil && snap.PolicyVersion != 0 && notServing == nil && canSign,
		Problems: asProblems(slices.Concat(failures, warnings)),
	}
	if ctx.Err() == nil {
		c.logChanges(c.health.Swap(h), h)
	}
	return h
}

// healthProbe is what the key holder is asked to sign, to show that it can.
const healthProbe = "mayfly health probe"

// maintainStore returns the current snapshot, or the last one if the store fails.
func (c *CA) maintainStore(ctx context.Context) (snap *snapshot, diskErr, storeErr error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	storeErr = c.heartbeatReplica(ctx)
	if storeErr == nil {
		storeErr = c.deleteExpired(ctx)
	}
	diskErr = c.maintainReserve(ctx)
	snap, err := c.current(ctx)
	if err != nil {
		return c.snapshot.Load(), diskErr, err
	}
	return snap, diskErr, storeErr
}

// asProblems leaves out nil errors, and errors that repeat the one before.
func asProblems(errs []error) (problems []*ca.Error) {
	for _, err := range errs {
		if err == nil || len(problems) > 0 && problems[len(problems)-1].Error() == err.Error() {
			continue
		}
		problems = append(problems, ca.AsError(err))
	}
	return problems
}

func (c *CA) deleteExpired(ctx context.Context) error {
	c.rates.deleteIdle(c.now())
	c.snapshot.Load().callers.deleteExpired(c.now())
	for began := time.Now(); time.Since(began) < deleteTimeout; {
		more, err := commitValue(ctx, c, nil, func(t *txn) (bool, error) {
			return t.write().DeleteExpired(t.ctx, t.settled)
		})
		if err != nil {
			return err
		}
		if !more {
			break
		}
	}
	return nil
}

// renewAll calls renew for every authority, and returns one error for each that failed.
func (c *CA) renewAll(ctx context.Context, snap *snapshot, checkAll bool) []error {
	var (
		g        errgroup.Group
		mu       sync.Mutex
		failures []error
	)
	g.SetLimit(holderCalls)
	for _, a := range snap.authorities {
		g.Go(func() error {
			if err := c.renew(ctx, snap, a, checkAll); err != nil {
				e := ca.AsError(err)
				named := ca.Errorf(e.Reason, "%s: %s", a, e.Message).WithHint("%s", e.Hint).WithCause(e.Unwrap())
				mu.Lock()
				defer mu.Unlock()
				failures = append(failures, named)
			}
			return nil
		})
	}
	_ = g.Wait()
	return sortErrors(failures)
}

func sortErrors(list []error) []error {
	slices.SortFunc(list, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return list
}

// renew checks the key of an authority's active root, and renews the certificate under that root if it is due.
func (c *CA) renew(ctx context.Context, snap *snapshot, a *loadedAuthority, checkNow bool) error {
	if err := ctx.Err(); err != nil {
		return ca.Errorf(ca.KeysUnavailable, "the key holder is too slow").WithHint("look at its load").WithCause(err)
	}
	now := c.now()
	check := a.active.lastCheck.Load()
	if checkNow || check == nil || check.err != nil || now.Sub(check.at) >= checkKeyEvery {
		check = c.checkKey(ctx, a.active)
	}
	if check.err != nil {
		return check.err
	}
	if a.Purpose == rotation.ForCA {
		return c.renewServerCertificate(ctx)
	}
	d := snap.policy.Destinations[a.Destination]
	if a.Purpose != rotation.ForClients || d == nil || !usesIntermediate(d) {
		return nil
	}
	signer := a.active.intermediate.Load()
	if signer != nil && !dueForRenewal(signer.Intermediate, intermediateTTL, now) {
		return nil
	}
	return c.renewIntermediate(ctx, a)
}

// hasIntermediate reports whether any credential can be signed without the key holder.
func (s *snapshot) hasIntermediate(now time.Time) bool {
	for _, a := range s.authorities {
		if a.active.hasIntermediate(now) {
			return true
		}
	}
	return false
}
