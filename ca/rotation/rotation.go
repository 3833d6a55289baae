package rotation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/internal/protocol"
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
	Auto       Step = ""           // stage, and let the CA take each further step once it is safe
	Stage      Step = "stage"      // add a staged root
	Activate   Step = "activate"   // the staged root signs, and the active one is retiring
	Retire     Step = "retire"     // drop the retiring root
	Rollback   Step = "rollback"   // drop the staged root, or have the retiring one sign again
	Compromise Step = "compromise" // a new root signs and all others are dropped, at once
)

// caOverlap is how long the CA's old root stays valid unless an operator says
// otherwise. No session is longer, so no agent can miss it.
const caOverlap = protocol.MaxSessionTTL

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
