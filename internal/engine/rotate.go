package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// Package rotation has the state machine. This file takes its steps, and rotatewait.go says when a step is safe.

var stepEvents = map[rotation.Step]ledger.Event{
	rotation.Auto:       ledger.EventRootResume,
	rotation.Stage:      ledger.EventRootStage,
	rotation.Activate:   ledger.EventRootActivate,
	rotation.Retire:     ledger.EventRootRetire,
	rotation.Rollback:   ledger.EventRootRollback,
	rotation.Compromise: ledger.EventRootCompromise,
}

// Rotate takes a step for one authority, and returns the authority as it then is.
// Staging a root when someone else has just staged one is no error.
func (c *CA) Rotate(
	ctx context.Context, caller *Caller, purpose rotation.Purpose, destination string, step rotation.Step,
) (Rotation, error) {
	if err := c.requireRole(ctx, caller, "Rotate", policy.RoleOperator); err != nil {
		return Rotation{}, err
	}
	if _, known := stepEvents[step]; !known {
		return Rotation{}, ca.Errorf(ca.BadRequest, "%.40q is not a step", step).
			WithHint("use stage, activate, retire, rollback or compromise, or none to take them all")
	}
	loaded, err := caller.snapshot.authority(purpose, destination)
	if err != nil {
		return Rotation{}, err
	}
	if unreadable := caller.snapshot.unreadable; unreadable != nil && step != rotation.Compromise {
		return Rotation{}, unreadable // The waits of a planned rotation depend on the policy.
	}
	a, err := c.takeStep(ctx, loaded.ID, rotationStep{step: step, by: caller.String(), attempt: caller.attempt})
	if err != nil {
		return Rotation{}, err
	}
	wait, err := c.pendingWait(ctx, a)
	return Rotation{a, wait}, err
}

// A rotationStep is a step on its way to the commit.
type rotationStep struct {
	step    rotation.Step
	by      string // the caller, as the ledger names it
	attempt string

	// takeStep fills these in.
	automatic bool                 // the CA is to take the later steps by itself
	before    *rotation.Authority  // as it was when the step was prepared
	newRoot   *rotation.Generation // if the step adds one
	snapshot  *snapshot
}

// rotate takes a step on the CA's own behalf.
func (c *CA) rotate(ctx context.Context, id string, step rotation.Step) error {
	_, err := c.takeStep(ctx, id, rotationStep{step: step, by: callerCA})
	return err
}

// takeStep prepares a step with no lock held, and commits it if the authority is still as it was.
// Nothing takes effect before that commit, so a crash leaves the state before the step or the state after it.
func (c *CA) takeStep(ctx context.Context, id string, s rotationStep) (_ *rotation.Authority, err error) {
	if s.before, err = c.store.Authority(ctx, id); err != nil {
		return nil, storeError(err)
	}
	// If an earlier try commits after this check, the authority will differ from s.before.
	_, repeated, err := earlierResult[bool](ctx, c.store, s.attempt)
	if err != nil {
		return nil, err
	}
	if repeated {
		a, err := c.store.Authority(ctx, id)
		return a, storeError(err)
	}
	if s.step == rotation.Stage && s.before.Next() == rotation.Activate {
		return s.before, nil
	}
	s.automatic = s.step == rotation.Auto
	if s.automatic && s.before.Next() == "" {
		s.step = rotation.Stage
	}
	if err := c.prepareStep(ctx, &s); err != nil {
		return nil, err
	}
	if s.snapshot, err = c.current(ctx); err != nil {
		return nil, err
	}
	a, err := commitValue(ctx, c, nil, s.commit)
	if err != nil {
		return nil, err
	}
	// A new active root needs an intermediate, or the CA a new certificate. If this fails, maintenance tries again.
	if snap, err := c.current(ctx); err == nil && snap.authorities[nameOf(a)] != nil {
		_ = c.renew(context.WithoutCancel(ctx), snap, snap.authorities[nameOf(a)], false)
	}
	return a, nil
}

// prepareStep makes the root that a step adds, or checks the key of the root that the step makes active.
func (c *CA) prepareStep(ctx context.Context, s *rotationStep) (err error) {
	switch next := s.before.Next(); {
	case s.step == rotation.Compromise, s.step == rotation.Stage && next == "":
		s.newRoot, err = c.newGeneration(ctx, s.before, c.now())
		return err
	case s.step == rotation.Activate && next == rotation.Activate:
		return c.keys.Check(ctx, s.before.In(rotation.Staged).Key)
	case s.step == rotation.Rollback && next == rotation.Retire:
		return c.keys.Check(ctx, s.before.In(rotation.Retiring).Key)
	default:
		return nil
	}
}

func (s rotationStep) commit(t *txn) (*rotation.Authority, error) {
	a, err := t.Authority(t.ctx, s.before.ID)
	if err != nil {
		return nil, err
	}
	_, repeated, err := earlierResult[bool](t.ctx, t, s.attempt)
	if err != nil {
		return nil, err
	}
	if repeated {
		return a, nil
	}
	stale := a.Removed || t.head.PolicyVersion != s.snapshot.PolicyVersion || !sameStates(a, s.before)
	// The CA takes no further step by itself once an operator has rolled the rotation back.
	calledOff := s.by == callerCA && s.step == a.Next() && !s.automatic && !a.Automatic
	if stale || calledOff {
		return nil, errConflict
	}
	if err := s.apply(t, a); err != nil {
		return nil, err
	}
	return a, t.saveResult(s.attempt, true)
}

func (s rotationStep) apply(t *txn, a *rotation.Authority) error {
	if s.step == rotation.Auto {
		a.Automatic = true
		return t.saveAuthority(a, s.by, stepEvents[s.step], a.In(rotation.Active))
	}
	d := s.snapshot.policy.Destinations[a.Destination]
	if s.step == rotation.Stage && s.newRoot != nil {
		if err := t.setKnownAt(a, d, s.newRoot); err != nil {
			return err
		}
	}
	if err := t.checkStepIsSafe(a, d, s.step, s.by); err != nil {
		return err
	}
	g, err := a.Take(s.step, s.newRoot, t.now)
	if err != nil {
		return err
	}
	if s.newRoot != nil {
		if err := t.takeKey(s.newRoot); err != nil {
			return err
		}
	}
	a.Automatic = a.Automatic || s.automatic
	if err := t.saveAuthority(a, s.by, stepEvents[s.step], g); err != nil {
		return err
	}
	if s.step == rotation.Compromise && a.Purpose == rotation.ForClients {
		// Certificates of the old root may still be in use on open connections.
		_, err = t.revokeCertificates(Target{ByDestination, a.Destination})
	}
	return err
}

// advance takes every step that is due: the next step of each automatic rotation,
// and the first step where the policy's rotate_every calls for one.
func (c *CA) advance(ctx context.Context) (failures error) {
	snap, err := c.current(ctx)
	if err != nil || snap.checkServing(policy.RoleAgent) != nil {
		return nil //nolint:nilerr // Maintenance reports both.
	}
	for _, a := range snap.authorities {
		step, due, err := c.dueStep(ctx, a.Authority, snap.policy.Destinations[a.Destination])
		if err != nil {
			return err
		}
		if !due {
			continue
		}
		switch err := c.rotate(ctx, a.ID, step); ca.ReasonOf(err) {
		case "", ca.Conflict, ca.Waiting, ca.BadStep: // Another replica may have taken the step.
		case ca.KeysUnavailable, ca.StoreUnavailable:
			return err // The other authorities would fail too.
		default:
			failures = errors.Join(failures, err)
		}
	}
	return failures
}

func (c *CA) dueStep(ctx context.Context, a *rotation.Authority, d *policy.Destination) (rotation.Step, bool, error) {
	if a.Automatic {
		wait, err := c.pendingWait(ctx, a)
		return a.Next(), wait == nil, err
	}
	// The age is that of the newest root, even if it was rolled back, or the CA would undo a rollback at once.
	age := c.now().Sub(a.Generations[len(a.Generations)-1].CreatedAt)
	return rotation.Auto, d != nil && d.RotateEvery != 0 && age >= d.RotateEvery, nil
}

// A Rotation is an authority with what its next step waits for, if anything.
type Rotation struct {
	*rotation.Authority
	Wait *rotation.Wait
}

// Rotations returns a destination's authorities, or for "" every authority.
func (c *CA) Rotations(ctx context.Context, caller *Caller, destination string) ([]Rotation, error) {
	if err := c.requireRole(ctx, caller, "Rotations", policy.RoleOperator); err != nil {
		return nil, err
	}
	var list []Rotation
	for _, a := range caller.snapshot.authorities {
		if destination != "" && a.Destination != destination {
			continue
		}
		wait, err := c.pendingWait(ctx, a.Authority)
		if err != nil {
			return nil, err
		}
		list = append(list, Rotation{a.Authority, wait})
	}
	slices.SortFunc(list, func(a, b Rotation) int {
		return cmp.Or(cmp.Compare(a.Destination, b.Destination), cmp.Compare(a.Purpose, b.Purpose))
	})
	return list, nil
}
