package policy

import (
	"fmt"
	"maps"
	"slices"
)

const (
	// maxLintSteps is a second or two of work.
	// The limit is a count and not a time, so every machine gives the same answer.
	maxLintSteps = 100_000_000
	// lookupSteps is the number of steps that an operation counts for if it hashes or allocates.
	lookupSteps = 5
)

// A Linter finds the grants of a policy that no request can reach. It does a limited amount of work,
// and finds nothing more once it is exhausted. It is not safe for concurrent use.
type Linter struct {
	policy               *Policy
	agents, destinations nameGroups
	steps                int
}

// NewLinter returns a linter for p, each of whose grants must name its agents and destinations.
func NewLinter(p *Policy) *Linter {
	index := p.indexed().grants
	return &Linter{policy: p, agents: groupNames(index.byAgent), destinations: groupNames(index.byDestination)}
}

// Exhausted reports whether the linter has reached its limit, and so may have missed something.
func (l *Linter) Exhausted() bool { return l.steps > maxLintSteps }

// nameGroups puts together the agents, or the destinations, that exactly the same grants name.
// What holds for one name of a group holds for all, so a group is examined once.
type nameGroups struct {
	groupOf map[string]int
	grants  [][]int // For each group, these are the positions of its grants, ascending.
}

func groupNames(grantsOf map[string][]int) nameGroups {
	groups := nameGroups{groupOf: map[string]int{}}
	known := map[string]int{} // It maps a printed list of positions to its group.
	for _, name := range slices.Sorted(maps.Keys(grantsOf)) {
		key := fmt.Sprint(grantsOf[name])
		if _, ok := known[key]; !ok {
			known[key] = len(groups.grants)
			groups.grants = append(groups.grants, grantsOf[name])
		}
		groups.groupOf[name] = known[key]
	}
	return groups
}

// of returns the grants of each group that has one of the names, always in the same order.
func (n nameGroups) of(names Set) (grants [][]int) {
	var groups []int
	for name := range names {
		groups = append(groups, n.groupOf[name])
	}
	slices.Sort(groups)
	for _, group := range slices.Compact(groups) {
		grants = append(grants, n.grants[group])
	}
	return grants
}
