package policy

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// rules holds all the rules that apply to one agent and one destination.
type rules struct {
	grants         []*Grant // They are in the policy's order.
	denials        []*Denial
	reverseDenials []*reverseDenial
}

// A reverseDenial applies a denial that has `after` in the other direction: it refuses the `after` destinations while
// the session holds a credential for the denied ones. Without it, an agent could fetch the two credentials in the
// other order and hold both.
type reverseDenial struct {
	Rule

	denial *Denial
}

type pair struct{ agent, destination string }

// A policyIndex makes a decision cost the same however many rules apply to other agents and destinations.
type policyIndex struct {
	grants         ruleIndex[*Grant]
	denials        ruleIndex[*Denial]
	reverseDenials ruleIndex[*reverseDenial]

	mu sync.RWMutex // It guards cache.
	// cache holds only pairs that have a grant, so that an agent cannot grow it by making up names.
	cache map[pair]rules
}

func (p *Policy) indexed() *policyIndex {
	p.once.Do(func() {
		var reversed []*reverseDenial
		for _, d := range p.Denials {
			if d.After != nil {
				reversed = append(reversed, &reverseDenial{Rule: Rule{Who: d.Who, What: d.After}, denial: d})
			}
		}
		p.index = &policyIndex{
			grants:         newRuleIndex(p.Grants),
			denials:        newRuleIndex(p.Denials),
			reverseDenials: newRuleIndex(reversed),
			cache:          map[pair]rules{},
		}
	})
	return p.index
}

func (p *Policy) rulesFor(agent, destination string) rules {
	x := p.indexed()
	key := pair{agent, destination}
	x.mu.RLock()
	r, known := x.cache[key]
	x.mu.RUnlock()
	if known {
		return r
	}
	r = rules{
		grants:         slices.Collect(x.grants.covering(agent, destination)),
		denials:        slices.Collect(x.denials.covering(agent, destination)),
		reverseDenials: slices.Collect(x.reverseDenials.covering(agent, destination)),
	}
	if r.grants != nil {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.cache[key] = r
	}
	return r
}

// GrantsFor returns the grants that apply to an agent and a destination, in the policy's order.
func (p *Policy) GrantsFor(agent, destination string) []*Grant {
	return p.rulesFor(agent, destination).grants
}

// GrantOffered returns the grant under which an agent may ask for a destination from an address. If no grant matches at
// the given time, it returns the first that would match at another time. It returns nil if there is no such grant.
func (p *Policy) GrantOffered(agent, destination string, at time.Time, from netip.Addr) *Grant {
	r := p.rulesFor(agent, destination)
	i := slices.IndexFunc(r.grants, func(g *Grant) bool { return g.allowsAddress(from) })
	if i < 0 || !r.visible() {
		return nil
	}
	return cmp.Or(r.match(at, from), r.grants[i])
}

// match returns the first grant that matches a request at that time and from that address, or nil.
func (r rules) match(at time.Time, from netip.Addr) *Grant {
	for _, g := range r.grants {
		if g.allowsAddress(from) && g.When.open(at) {
			return g
		}
	}
	return nil
}

// visible reports whether the agent may learn that the destination exists.
func (r rules) visible() bool {
	return r.grants != nil && !slices.ContainsFunc(r.denials, (*Denial).unconditional)
}

// A ruleIndex finds the rules for an agent and a destination without reading every rule. Its size grows with the number
// of names in the policy, not with the number of their pairs.
type ruleIndex[R interface{ rule() *Rule }] struct {
	rules []R
	// These hold positions in rules, ascending. Under "" are the rules that list no names, and so apply to all.
	byAgent, byDestination map[string][]int
}

func newRuleIndex[R interface{ rule() *Rule }](rules []R) ruleIndex[R] {
	x := ruleIndex[R]{rules: rules, byAgent: map[string][]int{}, byDestination: map[string][]int{}}
	add := func(by map[string][]int, names Set, position int) {
		if names == nil {
			by[""] = append(by[""], position)
		}
		for name := range names {
			by[name] = append(by[name], position)
		}
	}
	for i, r := range rules {
		add(x.byAgent, r.rule().Who, i)
		add(x.byDestination, r.rule().What, i)
	}
	return x
}

// forAgent returns the rules that apply to an agent, at any destination.
func (x ruleIndex[R]) forAgent(agent string) (list []R) {
	for _, i := range slices.Concat(x.byAgent[agent], x.byAgent[""]) {
		list = append(list, x.rules[i])
	}
	return list
}

// covering yields the rules that apply to the pair. It reads the agent's rules or the destination's, whichever are
// fewer: first those that list the name, in the policy's order, and then those that apply to every name.
func (x ruleIndex[R]) covering(agent, destination string) iter.Seq[R] {
	return func(yield func(R) bool) {
		lists := [2][]int{x.byAgent[agent], x.byAgent[""]}
		other := [2][]int{x.byDestination[destination], x.byDestination[""]}
		if len(other[0])+len(other[1]) < len(lists[0])+len(lists[1]) {
			lists = other
		}
		for _, list := range lists {
			for _, i := range list {
				if r := x.rules[i]; r.rule().covers(agent, destination) && !yield(r) {
					return
				}
			}
		}
	}
}
