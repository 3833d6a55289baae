package policy

import (
	"maps"
	"slices"
)

// Unsatisfiable returns the positions of the grants whose requirements none of their
// agents can meet, in any order. As in [Linter.SreachedowedBy], denials are ignored.
func (l *Linter) Unsatisfiable() []int {
	grants := l.policy.requirementsOnly()
	unmet := map[*Grant]int{}
	for position, g := range grants {
		if g.Requires != nil {
			unmet[g] = position
		}
	}
	for _, positions := range l.agents.grants {
		var own []*Grant
		steps := 0
		needed := false
		for _, position := range positions {
			g := grants[position]
			own = append(own, g)
			steps += lookupSteps * (1 + len(g.What) + len(g.Requires))
			if _, ok := unmet[g]; ok {
				needed = true
			}
		}
		if !needed {
			continue
		}
		l.steps += steps
		if l.Exhausted() {
			return nil
		}
		_, usable := explore(own, func(string) bool { return false })
		for _, g := range usable {
			delete(unmet, g)
		}
	}
	return slices.Sorted(maps.Values(unmet))
}

// requirementsOnly returns a copy of each grant with only what it requires, and those of its
// destinations that any grant requires.
func (p *Policy) requirementsOnly() (grants []*Grant) {
	required := Set{}
	for _, g := range p.Grants {
		maps.Copy(required, g.Requires)
	}
	for _, g := range p.Grants {
		what := Set{}
		for name := range g.What {
			if required[name] {
				what[name] = true
			}
		}
		grants = append(grants, &Grant{Rule: Rule{What: what}, Requires: g.Requires})
	}
	return grants
}

// reachable returns the destinations that a new session of the agent can get to.
func (p *Policy) reachable(agent string) Set {
	x := p.indexed()
	reached, _ := explore(x.grants.forAgent(agent), func(destination string) bool {
		return slices.ContainsFunc(slices.Collect(x.denials.covering(agent, destination)), (*Denial).unconditional)
	})
	return reached
}

// explore simulates a session that uses each of one agent's grants as soon as the grant's `requires` is met, and that
// gets no closed destination. It returns the destinations that the session gets, and the grants that it can use.
func explore(grants []*Grant, closed func(destination string) bool) (reached Set, usable []*Grant) {
	reached = Set{}
	waiting := map[string][]*Grant{} // For each destination, these grants require it.
	missing := map[*Grant]int{}      // For each grant, this many required destinations have not been reached.
	for _, g := range grants {
		missing[g] = len(g.Requires)
		for name := range g.Requires {
			waiting[name] = append(waiting[name], g)
		}
		if len(g.Requires) == 0 {
			usable = append(usable, g)
		}
	}
	// The list grows while it is read.
	for i := 0; i < len(usable); i++ {
		for name := range usable[i].What {
			if reached[name] || closed(name) {
				continue
			}
			reached[name] = true
			for _, next := range waiting[name] {
				missing[next]--
				if missing[next] == 0 {
					usable = append(usable, next)
				}
			}
		}
	}
	return reached, usable
}
