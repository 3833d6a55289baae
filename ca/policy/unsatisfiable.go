package policy

import (
	"maps"
	"slices"
)

// Unsatisfiable returns the positions of the grants whose requirements none of their
// agents can meet, in any order. As in [Linter.ShadowedBy], denials do not count.
func (l *Linter) Unsatisfiable() []int {
	grants := l.policy.requirementsOnly()
	unopened := map[*Grant]int{}
	for position, g := range grants {
		if g.Requires != nil {
			unopened[g] = position
		}
	}
	for _, positions := range l.agents.grants {
		var own []*Grant
		steps, needed := 0, false
		for _, position := range positions {
			g := grants[position]
			own = append(own, g)
			steps += lookupSteps * (1 + len(g.What) + len(g.Requires))
			if _, ok := unopened[g]; ok {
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
		_, opened := explore(own, func(string) bool { return false })
		for _, g := range opened {
			delete(unopened, g)
		}
	}
	return slices.Sorted(maps.Values(unopened))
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
	had, _ := explore(p.indexed().grants.about(agent), func(destination string) bool {
		return slices.ContainsFunc(slices.Collect(p.indexed().denials.covering(agent, destination)), (*Denial).unconditional)
	})
	return had
}

// explore meets each `requires` of one agent's grants in turn, without the destinations
// that are closed. It returns those that it got to, and the grants that it opened.
func explore(grants []*Grant, closed func(destination string) bool) (had Set, opened []*Grant) {
	had = Set{}
	waiting, missing := map[string][]*Grant{}, map[*Grant]int{}
	for _, g := range grants {
		missing[g] = len(g.Requires)
		for name := range g.Requires {
			waiting[name] = append(waiting[name], g)
		}
		if len(g.Requires) == 0 {
			opened = append(opened, g)
		}
	}
	// The list grows while it is read.
	for i := 0; i < len(opened); i++ {
		for name := range opened[i].What {
			if had[name] || closed(name) {
				continue
			}
			had[name] = true
			for _, next := range waiting[name] {
				missing[next]--
				if missing[next] == 0 {
					opened = append(opened, next)
				}
			}
		}
	}
	return had, opened
}
