package ca

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A State is where a generation stands in its life. An authority has exactly
// one active generation and, during a rotation, one that is staged or retiring.
type State string

// The states, in their usual order. Verifiers must trust all but the last.
const (
	Staged   State = "staged"   // signs nothing yet
	Active   State = "active"   // signs
	Retiring State = "retiring" // signs no more, but its credentials may be valid
	Retired  State = "retired"
)

// A Step moves a rotation on, or back.
type Step string

// The steps.
const (
	Drive      Step = ""           // stage, and let the CA take each further step once it is safe
	Stage      Step = "stage"      // add a staged root
	Activate   Step = "activate"   // the staged root signs, and the active one is retiring
	Retire     Step = "retire"     // drop the retiring root
	Rollback   Step = "rollback"   // drop the staged root, or have the retiring one sign again
	Compromise Step = "compromise" // a new root signs and all others are dropped, at once
)

// caOverlap is how long the CA's old root stays valid unless an operator says
// otherwise. No session is longer, so no agent can miss it.
const caOverlap = MaxSessionTTL

// in returns the generation in that state, or nil.
func (a *Authority) in(state State) *Generation {
	if i := slices.IndexFunc(a.Generations, func(g Generation) bool { return g.State == state }); i >= 0 {
		return &a.Generations[i]
	}
	return nil
}

// Next returns the step that a rotation under way takes next, or "" if there is none.
func (a *Authority) Next() Step {
	switch {
	case a.in(Staged) != nil:
		return Activate
	case a.in(Retiring) != nil:
		return Retire
	default:
		return ""
	}
}

// A Wait is what keeps a rotation from its next step.
type Wait struct {
	Why    string
	Guards []string  // that have yet to confirm
	Until  time.Time // if it is a matter of time
	// ForOperator means that the CA cannot know whether the step is safe, and
	// that an operator who takes it by name vouches for that. Only for the CA's
	// own root does that also cut Until short.
	ForOperator bool
}

// Verifiers is what is known of those who must trust an authority's roots.
type Verifiers struct {
	FetchKeys bool // every verifier fetches the JWKS, and none was given a copy
	Guards    []GuardReport
}

// A GuardReport is what a guard last saw its server trust.
type GuardReport struct {
	Name     string
	Enrolled bool
	Roots    []int // generations
	Problem  string
}

// Wait returns why the next step could refuse a valid client, or nil if it cannot.
func (a *Authority) Wait(verifiers Verifiers, now time.Time) *Wait {
	until := func(t time.Time, why string) *Wait {
		if !now.After(t) {
			return &Wait{Why: fmt.Sprintf("%s, until %s", why, t.UTC().Format(time.RFC3339)), Until: t}
		}
		return nil
	}
	switch staged, retiring := a.in(Staged), a.in(Retiring); {
	case staged != nil && a.Kind == JWT:
		w := until(staged.KnownAt, "verifiers may have cached a JWKS without the new key")
		if !verifiers.FetchKeys {
			w = cmp.Or(w, &Wait{Why: "a verifier may hold a copy of the JWKS without the new key"})
			w.ForOperator = true
		}
		return w
	case staged != nil && a.Purpose == ForClients:
		return waitForGuards(verifiers.Guards, staged.Number)
	case staged != nil && a.Purpose == ForHosts:
		// Agents learn the hosts' roots with each credential.
		return until(staged.KnownAt, "agents hold credentials that came without the new root")
	case retiring != nil && a.Purpose == ForCA:
		// The old root vouches for the new one meanwhile, so activating needs no wait.
		w := until(retiring.Since.Add(caOverlap), "homes learn the new pin at their next call, and have time")
		if w != nil {
			w.ForOperator = true
		}
		return w
	case retiring != nil && !retiring.LastExpiry.IsZero():
		// A certificate is valid through its last second.
		return until(retiring.LastExpiry.Add(time.Second), fmt.Sprintf("credentials of generation %d are valid", retiring.Number))
	default:
		return nil
	}
}

func waitForGuards(guards []GuardReport, generation int) *Wait {
	w := &Wait{}
	var details []string
	for _, g := range guards {
		problem := g.Problem
		if !g.Enrolled {
			problem = "it has not enrolled"
		}
		if !slices.Contains(g.Roots, generation) {
			w.Guards = append(w.Guards, g.Name)
			details = append(details, strings.TrimSuffix(g.Name+" ("+problem+")", " ()"))
		}
	}
	switch {
	case len(guards) == 0:
		return &Wait{Why: "no guard can confirm that the servers trust the new root", ForOperator: true}
	case len(w.Guards) > 0:
		w.Why = fmt.Sprintf("generation %d is not confirmed by guard %s", generation, strings.Join(details, ", "))
		return w
	default:
		return nil
	}
}

// take is the state machine. It changes a and returns the generation that the
// step was about, or fails and changes nothing. Stage and Compromise add fresh.
// Whether the time is right is for [Authority.Wait] to say.
func (a *Authority) take(step Step, fresh *Generation, now time.Time) (*Generation, error) {
	move := func(g *Generation, to State) *Generation {
		g.State, g.Since = to, now
		return g
	}
	add := func(state State) *Generation {
		a.Generations = append(a.Generations, *fresh)
		return move(&a.Generations[len(a.Generations)-1], state)
	}
	switch active, staged, retiring := a.in(Active), a.in(Staged), a.in(Retiring); {
	case step == Stage && staged == nil && retiring == nil:
		return add(Staged), nil
	case step == Activate && staged != nil:
		move(active, Retiring)
		return move(staged, Active), nil
	case step == Retire && retiring != nil:
		// If this only tidies up after a rollback, the rotation that was asked for is still to come.
		a.Driven = a.Driven && retiring.Number > active.Number
		return move(retiring, Retired), nil
	case step == Rollback && staged != nil:
		a.Driven = false
		return move(staged, Retired), nil
	case step == Rollback && retiring != nil:
		a.Driven = false
		move(active, Retiring)
		return move(retiring, Active), nil
	case step == Compromise:
		for _, g := range []*Generation{active, staged, retiring} {
			if g != nil {
				move(g, Retired)
			}
		}
		a.Driven = false
		return add(Active), nil
	case a.Next() == "":
		return nil, Errorf(BadStep, "%s has no rotation under way, so there is nothing to %s", a, step).WithHint("start one with `%s`", a.Command(Drive))
	default:
		return nil, Errorf(BadStep, "the rotation of %s cannot %s now", a, step).WithHint("its next step is `%s`, or else rollback", a.Command(a.Next()))
	}
}

// Command returns the command line that takes a step.
func (a *Authority) Command(step Step) string {
	target := map[Purpose]string{ForCA: "--ca", ForClients: a.Destination, ForHosts: a.Destination + " --hosts"}[a.Purpose]
	return strings.TrimSpace("mayfly rotate " + target + " " + string(step))
}
