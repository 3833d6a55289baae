package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

var stepEvents = map[rotation.Step]ledger.Event{
	rotation.Auto:       ledger.EventRootResume,
	rotation.Stage:      ledger.EventRootStage,
	rotation.Activate:   ledger.EventRootActivate,
	rotation.Retire:     ledger.EventRootRetire,
	rotation.Rollback:   ledger.EventRootRollback,
	rotation.Compromise: ledger.EventRootCompromise,
}

// Rotate takes a step for one authority, and returns it as it then stands.
// Joining a rotation that someone else has staged is no error.
func (c *CA) Rotate(ctx context.Context, caller *Caller, purpose rotation.Purpose, destination string, step rotation.Step) (r Rotation, err error) {
	if err := c.requireRole(ctx, caller, "Rotate", policy.RoleOperator); err != nil {
		return Rotation{}, err
	}
	if _, known := stepEvents[step]; !known {
		return r, ca.Errorf(ca.BadRequest, "%.40q is not a step", step).WithHint("use stage, activate, retire, rollback or compromise, or none to take them all")
	}
	a, err := caller.snapshot.authority(purpose, destination)
	if err != nil {
		return r, err
	}
	if unreadable := caller.snapshot.unreadable; unreadable != nil && step != rotation.Compromise {
		return r, unreadable // The waits of a planned rotation rest on the policy.
	}
	if r.Authority, err = c.rotateOnce(ctx, a.ID, step, caller.String(), caller.attempt); err == nil {
		r.Wait, err = c.pendingWait(ctx, r.Authority)
	}
	return r, err
}

// rotate takes a step of the CA's own.
func (c *CA) rotate(ctx context.Context, id string, step rotation.Step, by string) (*rotation.Authority, error) {
	return c.rotateOnce(ctx, id, step, by, "")
}

// rotateOnce prepares a step with no lock held, then commits it if the authority is
// still as it was. Nothing takes effect before that commit, so a crash leaves
// the state before the step or the one after.
func (c *CA) rotateOnce(ctx context.Context, id string, step rotation.Step, by, attempt string) (*rotation.Authority, error) {
	before, err := c.store.Authority(ctx, id)
	if err != nil {
		return nil, storeError(err)
	}
	// If the first try commits after this, the authority will no longer be as it was.
	if _, repeated, err := earlierResult[bool](ctx, c.store, attempt); err != nil {
		return nil, err
	} else if repeated {
		a, err := c.store.Authority(ctx, id)
		return a, storeError(err)
	}
	drive := step == rotation.Auto
	if drive && before.Next() == "" {
		step = rotation.Stage
	} else if step == rotation.Stage && before.Next() == rotation.Activate {
		return before, nil
	}
	fresh, err := c.prepareStep(ctx, before, step)
	if err != nil {
		return nil, err
	}
	v, err := c.current(ctx)
	if err != nil {
		return nil, err
	}

	a, err := commitValue(ctx, c, nil, func(t *txn) (*rotation.Authority, error) {
		a, err := t.Authority(t.ctx, id)
		if err != nil {
			return nil, err
		}
		if _, repeated, err := earlierResult[bool](t.ctx, t, attempt); err != nil || repeated {
			return a, err
		}
		// The CA's own steps are off once an operator has rolled back.
		calledOff := by == callerCA && step == a.Next() && !drive && !a.Automatic
		if a.Removed || t.head.PolicyVersion != v.PolicyVersion || !sameStates(a, before) || calledOff {
			return nil, errConflict
		}
		if step == rotation.Auto {
			a.Automatic = true
			err = t.putAuthority(a, by, ledger.EventRootResume, a.In(rotation.Active))
		} else {
			err = t.takeStep(a, v.policy.Destinations[a.Destination], step, fresh, by, drive)
		}
		if err != nil {
			return nil, err
		}
		return a, t.saveResult(attempt, true)
	})
	if err != nil {
		return nil, err
	}
	// An issuer under a root that now signs, or the CA's own new certificate. What fails here, upkeep tries again.
	if v, err := c.current(ctx); err == nil && v.authorities[nameOf(a)] != nil {
		_ = c.renew(context.WithoutCancel(ctx), v, v.authorities[nameOf(a)], false)
	}
	return a, nil
}

func (t *txn) takeStep(a *rotation.Authority, d *policy.Destination, step rotation.Step, fresh *rotation.Generation, by string, drive bool) error {
	if err := t.checkStepIsSafe(a, d, step, fresh, by); err != nil {
		return err
	}
	g, err := a.Take(step, fresh, t.now)
	if err != nil {
		return err
	}
	if fresh != nil {
		if err := t.takeKey(fresh); err != nil {
			return err
		}
	}
	a.Automatic = a.Automatic || drive
	if err := t.putAuthority(a, by, stepEvents[step], g); err != nil {
		return err
	}
	if step == rotation.Compromise && a.Purpose == rotation.ForClients {
		// What the old root signed may be in use on connections that are open.
		_, err = t.revokeCertificates(Target{ByDestination, a.Destination})
	}
	return err
}

// prepareStep makes the root that a step adds, or checks the one that it would have sign.
func (c *CA) prepareStep(ctx context.Context, a *rotation.Authority, step rotation.Step) (*rotation.Generation, error) {
	switch {
	case step == rotation.Compromise, step == rotation.Stage && a.Next() == "":
		g, err := c.newGeneration(ctx, a, c.now())
		return &g, err
	case step == rotation.Activate && a.Next() == rotation.Activate:
		return nil, c.keys.Check(ctx, a.In(rotation.Staged).Key)
	case step == rotation.Rollback && a.Next() == rotation.Retire:
		return nil, c.keys.Check(ctx, a.In(rotation.Retiring).Key)
	default:
		return nil, nil //nolint:nilnil // No root is added.
	}
}

func sameStates(a, b *rotation.Authority) bool {
	return slices.EqualFunc(a.Generations, b.Generations, func(x, y rotation.Generation) bool { return x.State == y.State })
}

// checkStepIsSafe fails if the step has to wait. For a new root of hosts or JWTs, it notes how long activating will.
func (t *txn) checkStepIsSafe(a *rotation.Authority, d *policy.Destination, step rotation.Step, fresh *rotation.Generation, by string) (err error) {
	if step == rotation.Stage && fresh != nil {
		if a.Purpose == rotation.ForHosts {
			fresh.KnownAt, err = t.LastExpiry(t.ctx, a.Destination)
		} else if a.Kind.Traits().PublishedRoots {
			fresh.KnownAt = a.CachedUntil(d.JWKSCache, t.now)
		}
		return err
	}
	if step != a.Next() {
		return nil
	}
	guards, err := t.Guards(t.ctx, a.Destination)
	if err != nil {
		return err
	}
	switch w := settledWait(a, d, guards, t.now, t.settled); {
	case w == nil, w.ForOperator && by != callerCA && (w.Until.IsZero() || a.Purpose == rotation.ForCA):
		return nil
	case len(w.Guards) > 0:
		return ca.Errorf(ca.Waiting, "%s cannot %s yet: %s", a, step, w.Why).WithHint("mend that guard or, if its server is gone, `mayfly guard remove` it")
	case w.ForOperator:
		return ca.Errorf(ca.Waiting, "%s cannot %s yet: %s", a, step, w.Why).WithHint("run `%s` again then", a.Command(step))
	default:
		return ca.Errorf(ca.Waiting, "%s cannot %s yet: %s", a, step, w.Why).WithHint("`%s` takes the step when it is safe", a.Command(rotation.Auto))
	}
}

// advance takes every step that is due: the next of each driven rotation, and
// the first where the policy asks for one. It returns what went wrong.
func (c *CA) advance(ctx context.Context) error {
	v, err := c.current(ctx)
	if err != nil || v.checkServing(policy.RoleAgent) != nil {
		return nil //nolint:nilerr // Upkeep tells of both.
	}
	now := c.now()
	for _, a := range v.authorities {
		step := a.Next()
		if !a.Automatic {
			d := v.policy.Destinations[a.Destination]
			// Counting from the newest root, even one that was rolled back, lets a rollback stand.
			if d == nil || d.RotateEvery == 0 || now.Sub(a.Generations[len(a.Generations)-1].CreatedAt) < d.RotateEvery {
				continue
			}
			step = rotation.Auto
		} else if w, err := c.pendingWait(ctx, a.Authority); err != nil {
			return err
		} else if w != nil {
			continue
		}
		_, failure := c.rotate(ctx, a.ID, step, callerCA)
		switch ca.ReasonOf(failure) {
		case "", ca.Conflict, ca.Waiting, ca.BadStep: // Another replica may have taken the step.
		case ca.KeysUnavailable, ca.StoreUnavailable:
			return failure // The others would fail too.
		default:
			err = errors.Join(err, failure)
		}
	}
	return err
}

func (c *CA) pendingWait(ctx context.Context, a *rotation.Authority) (*rotation.Wait, error) {
	if a.Next() == "" {
		return nil, nil //nolint:nilnil // No rotation is under way.
	}
	now, settled := c.readClock()
	if a.Next() != rotation.Activate || a.Purpose != rotation.ForClients {
		return settledWait(a, nil, nil, now, settled), nil
	}
	guards, err := c.store.Guards(ctx, a.Destination)
	return settledWait(a, c.snapshot.Load().policy.Destinations[a.Destination], guards, now, settled), storeError(err)
}

// settledWait is [Authority.Wait] by the settled time, so that a clock that jumps ahead hurries no step.
func settledWait(a *rotation.Authority, d *policy.Destination, guards []*Guard, now, settled time.Time) *rotation.Wait {
	w := a.Wait(verifiersOf(d, guards), settled)
	if w == nil || w.Until.IsZero() || !now.After(w.Until) {
		return w
	}
	w.Why += "; the clock has jumped past that or the CA was stopped, so it counts the rest itself"
	w.Until = now.Add(min(w.Until.Sub(settled), believeAfter))
	return w
}

// verifiersOf takes a nil destination for the CA's own root.
func verifiersOf(d *policy.Destination, guards []*Guard) rotation.Verifiers {
	v := rotation.Verifiers{FetchKeys: d != nil && d.Fetched}
	for _, g := range guards {
		v.Guards = append(v.Guards, rotation.GuardReport{Name: g.Name(), Enrolled: g.Key != "", Roots: g.Report.Roots, Problem: g.Report.Problem})
	}
	return v
}

// A Rotation is an authority with what its next step waits for, if anything.
type Rotation struct {
	*rotation.Authority
	Wait *rotation.Wait
}

// Rotations returns a destination's authorities or, for "", all there are.
func (c *CA) Rotations(ctx context.Context, caller *Caller, destination string) ([]Rotation, error) {
	if err := c.requireRole(ctx, caller, "Rotations", policy.RoleOperator); err != nil {
		return nil, err
	}
	var list []Rotation
	for _, a := range caller.snapshot.authorities {
		if destination == "" || a.Destination == destination {
			w, err := c.pendingWait(ctx, a.Authority)
			if err != nil {
				return nil, err
			}
			list = append(list, Rotation{a.Authority, w})
		}
	}
	slices.SortFunc(list, func(a, b Rotation) int {
		return slices.Compare([]string{a.Destination, string(a.Purpose)}, []string{b.Destination, string(b.Purpose)})
	})
	return list, nil
}
