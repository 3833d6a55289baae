package ca

import "slices"

// NeverOpened returns the indexes of the grants whose requirements none of their
// agents can meet, in any order. As in [Policy.ShadowedBy], denials do not count.
func (p *Policy) NeverOpened() (indexes []int) {
	if !slices.ContainsFunc(p.Grants, func(g *Grant) bool { return g.Requires != nil }) {
		return nil
	}
	opened := map[*Grant]bool{}
	for agent := range p.Agents {
		_, grants := p.explore(agent, func(string) bool { return false })
		for _, g := range grants {
			opened[g] = true
		}
	}
	for i, g := range p.Grants {
		if !opened[g] {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// reachable returns the destinations that a new session of the agent can get to.
func (p *Policy) reachable(agent string) Set {
	had, _ := p.explore(agent, func(destination string) bool {
		return slices.ContainsFunc(slices.Collect(p.indexed().denials.covering(agent, destination)), (*Denial).outright)
	})
	return had
}

// explore meets each `requires` of the agent's grants in turn, without the destinations
// that are closed. It returns those that it got to, and the grants that it opened.
func (p *Policy) explore(agent string, closed func(destination string) bool) (had Set, opened []*Grant) {
	had = Set{}
	waiting := map[string][]*Grant{}
	var try func(g *Grant)
	try = func(g *Grant) {
		for name := range g.Requires {
			if !had[name] {
				waiting[name] = append(waiting[name], g)
				return
			}
		}
		opened = append(opened, g)
		for name := range g.What {
			if !had[name] && !closed(name) {
				had[name] = true
				for _, next := range waiting[name] {
					try(next)
				}
			}
		}
	}
	for _, g := range p.indexed().grants.about(agent) {
		try(g)
	}
	return had, opened
}
