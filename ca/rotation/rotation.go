// Package rotation is the state machine by which Mayfly replaces a root without refusing any valid client.
// One machine serves every kind of root. The package does no I/O.
//
// An [Authority] holds the successive roots, called generations, of a destination or of the CA itself. A rotation
// has three steps:
//
//	step       old root   new root
//	(before)   active
//	stage      active     staged     Verifiers learn to trust the new root.
//	activate   retiring   active     The old root's credentials expire.
//	retire     retired    active
//
// Start reading at [Authority.Take], which says what each step does. [Authority.Wait] says when the next step is safe.
package rotation

import (
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

// A State is a generation's place in a rotation. An authority has exactly one active generation. During a rotation it
// also has one that is staged or retiring.
type State string

// These are the states, in their usual order. Verifiers must trust a root in any state but Retired.
const (
	Staged   State = "staged"   // The root signs nothing yet.
	Active   State = "active"   // The root signs.
	Retiring State = "retiring" // The root no longer signs, but its credentials may still be valid.
	Retired  State = "retired"  // The root is no longer trusted.
)

// A Step moves a rotation forward or back.
type Step string

// These are the steps.
const (
	// Auto asks the CA to stage a root, and to take each further step once it is safe. It is not a step for
	// [Authority.Take]: the CA takes Stage and sets [Authority.Automatic].
	Auto Step = ""
	// Stage adds a staged root.
	Stage Step = "stage"
	// Activate makes the staged root active, and the active root retiring.
	Activate Step = "activate"
	// Retire drops the retiring root.
	Retire Step = "retire"
	// Rollback drops the staged root or, after Activate, swaps the active and the retiring roots back.
	Rollback Step = "rollback"
	// Compromise adds an active root and drops all the others at once.
	Compromise Step = "compromise"
)

// Next returns the next step of the rotation that is under way, or "" if none is.
func (a *Authority) Next() Step {
	switch {
	case a.In(Staged) != nil:
		return Activate
	case a.In(Retiring) != nil:
		return Retire
	default:
		return ""
	}
}

// Take applies a step to the authority, and returns the generation that the step added, activated or retired.
// If the step is not possible in the current state, Take fails with [ca.BadStep] and changes nothing.
// Stage and Compromise add the generation fresh, which the other steps ignore.
//
// Take does not check that the step is safe yet. [Authority.Wait] does.
func (a *Authority) Take(step Step, fresh *Generation, now time.Time) (*Generation, error) {
	move := func(g *Generation, to State) *Generation {
		g.State = to
		g.Since = now
		return g
	}
	add := func(state State) *Generation {
		a.Generations = append(a.Generations, *fresh)
		return move(&a.Generations[len(a.Generations)-1], state)
	}
	active, staged, retiring := a.In(Active), a.In(Staged), a.In(Retiring)
	switch {
	case step == Stage && staged == nil && retiring == nil:
		return add(Staged), nil
	case step == Activate && staged != nil:
		move(active, Retiring)
		return move(staged, Active), nil
	case step == Retire && retiring != nil:
		// Retiring the newer root only cleans up after a rollback. An automatic rotation is then still to come.
		wasRolledBack := retiring.Number > active.Number
		a.Automatic = a.Automatic && wasRolledBack
		return move(retiring, Retired), nil
	case step == Rollback && staged != nil:
		a.Automatic = false
		return move(staged, Retired), nil
	case step == Rollback && retiring != nil:
		a.Automatic = false
		move(active, Retiring)
		return move(retiring, Active), nil
	case step == Compromise:
		for _, g := range []*Generation{active, staged, retiring} {
			if g != nil {
				move(g, Retired)
			}
		}
		a.Automatic = false
		return add(Active), nil
	case a.Next() == "":
		return nil, ca.Errorf(ca.BadStep, "%s has no rotation under way, so there is nothing to %s", a, step).
			WithHint("start one with `%s`", a.Command(Auto))
	default:
		return nil, ca.Errorf(ca.BadStep, "the rotation of %s cannot %s now", a, step).
			WithHint("its next step is `%s`, or else rollback", a.Command(a.Next()))
	}
}
