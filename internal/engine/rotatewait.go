package engine

import (
	"context"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
)

// setKnownAt notes when everyone will have learnt of a root that is being staged, where that is a matter of time.
func (t *txn) setKnownAt(a *rotation.Authority, d *policy.Destination, staged *rotation.Generation) (err error) {
	switch {
	case a.Purpose == rotation.ForHosts:
		staged.KnownAt, err = t.LastExpiry(t.ctx, a.Destination) // Agents get the host roots with each credential.
	case a.Kind.Traits().PublishedRoots:
		staged.KnownAt = a.CachedUntil(d.JWKSCache, t.now)
	}
	return err
}

// checkStepIsSafe fails if the step has to wait.
func (t *txn) checkStepIsSafe(a *rotation.Authority, d *policy.Destination, step rotation.Step, by string) error {
	if step != a.Next() {
		return nil
	}
	guards, err := t.Guards(t.ctx, a.Destination)
	if err != nil {
		return err
	}
	wait := settledWait(a, d, guards, t.now, t.settled)
	if wait == nil {
		return nil
	}
	operatorMayOverride := wait.ForOperator && (wait.Until.IsZero() || a.Purpose == rotation.ForCA)
	if operatorMayOverride && by != callerCA {
		return nil
	}
	notYet := ca.Errorf(ca.Waiting, "%s cannot %s yet: %s", a, step, wait.Why)
	switch {
	case len(wait.Guards) > 0:
		return notYet.WithHint("fix that guard or, if its server is gone, `mayfly guard remove` it")
	case wait.ForOperator:
		return notYet.WithHint("run `%s` again then", a.Command(step))
	default:
		return notYet.WithHint("`%s` takes the step when it is safe", a.Command(rotation.Auto))
	}
}

// pendingWait returns what the authority's next step waits for, or nil.
func (c *CA) pendingWait(ctx context.Context, a *rotation.Authority) (*rotation.Wait, error) {
	if a.Next() == "" {
		return nil, nil //nolint:nilnil // No rotation is under way.
	}
	now, settled := c.readClock()
	if a.Next() != rotation.Activate || a.Purpose != rotation.ForClients {
		return settledWait(a, nil, nil, now, settled), nil
	}
	guards, err := c.store.Guards(ctx, a.Destination)
	d := c.snapshot.Load().policy.Destinations[a.Destination]
	return settledWait(a, d, guards, now, settled), storeError(err)
}

// settledWait is [rotation.Authority.Wait] by the settled time, so that a clock which jumps ahead hurries no step.
func settledWait(a *rotation.Authority, d *policy.Destination, guards []*Guard, now, settled time.Time) *rotation.Wait {
	wait := a.Wait(verifiersOf(d, guards), settled)
	if wait == nil || wait.Until.IsZero() || !now.After(wait.Until) {
		return wait
	}
	wait.Why += "; the clock has jumped past that or the CA was stopped, so it counts the rest itself"
	wait.Until = now.Add(min(wait.Until.Sub(settled), believeAfter))
	return wait
}

// verifiersOf takes a nil destination for the CA's own root.
func verifiersOf(d *policy.Destination, guards []*Guard) rotation.Verifiers {
	verifiers := rotation.Verifiers{FetchKeys: d != nil && d.Fetched}
	for _, g := range guards {
		verifiers.Guards = append(verifiers.Guards, rotation.GuardReport{
			Name: g.Name(), Enrolled: g.Key != "", Roots: g.Report.Roots, Problem: g.Report.Problem,
		})
	}
	return verifiers
}
