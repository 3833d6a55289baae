package policy

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// rules are all those that concern one agent and one destination.
type rules struct {
	grants         []*Grant // in the policy's order
	denials        []*Denial
	reverseDenials []*reverseDenial
}

// A reverseDenial is a denial seen from its `after` side. Without it, an agent could
// fetch the two credentials in the other order, and hold both all the same.
type reverseDenial struct {
	Rule

	denial *Denial
}

type pair struct{ agent, destination string }

// A policyIndex makes a decision cost the same however many rules are about others.
type policyIndex struct {
	grants         ruleIndex[*Grant]
	denials        ruleIndex[*Denial]
	reverseDenials ruleIndex[*reverseDenial]

	mu    sync.RWMutex
	asked map[pair]rules // only pairs that have a grant, so that an agent cannot grow it
}

func (p *Policy) indexed() *policyIndex {
	p.once.Do(func() {
		var fences []*reverseDenial
		for _, d := range p.Denials {
			if d.After != nil {
				fences = append(fences, &reverseDenial{Rule{Who: d.Who, What: d.After}, d})
			}
		}
		p.index = &policyIndex{grants: newRuleIndex(p.Grants), denials: newRuleIndex(p.Denials), reverseDenials: newRuleIndex(fences), asked: map[pair]rules{}}
	})
	return p.index
}

func (p *Policy) rulesFor(agent, destination string) rules {
	x, key := p.indexed(), pair{agent, destination}
	x.mu.RLock()
	r, known := x.asked[key]
	x.mu.RUnlock()
	if known {
		return r
	}
	r = rules{slices.Collect(x.grants.covering(agent, destination)), slices.Collect(x.denials.covering(agent, destination)), slices.Collect(x.reverseDenials.covering(agent, destination))}
	if r.grants != nil {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.asked[key] = r
	}
	return r
}

// GrantsFor returns the grants that are about an agent and a destination, in order.
func (p *Policy) GrantsFor(agent, destination string) []*Grant {
	return p.rulesFor(agent, destination).grants
}

// GrantOffered returns the grant by which an agent may ask for a destination from an
// address: at that time or, failing that, at another. It returns nil if there is none.
func (p *Policy) GrantOffered(agent, destination string, at time.Time, from netip.Addr) *Grant {
	r := p.rulesFor(agent, destination)
	i := slices.IndexFunc(r.grants, func(g *Grant) bool { return g.reachableFrom(from) })
	if i < 0 || !r.visible() {
		return nil
	}
	return cmp.Or(r.match(at, from), r.grants[i])
}

// visible reports whether an agent may know of the destination.
func (r rules) visible() bool {
	return r.grants != nil && !slices.ContainsFunc(r.denials, (*Denial).unconditional)
}

// A ruleIndex finds the rules about an agent and a destination without reading
// them all. It grows with the names in the policy, not with their pairs.
type ruleIndex[R interface{ rule() *Rule }] struct {
	rules []R
	// Positions in rules, ascending. Under "" are the rules that name no one,
	// and so are about everyone.
	byAgent, byDestination map[string][]int
}

func newRuleIndex[R interface{ rule() *Rule }](rules []R) ruleIndex[R] {
	x := ruleIndex[R]{rules, map[string][]int{}, map[string][]int{}}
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

// about returns the rules that are about an agent, at any destination.
func (x ruleIndex[R]) about(agent string) (list []R) {
	for _, i := range slices.Concat(x.byAgent[agent], x.byAgent[""]) {
		list = append(list, x.rules[i])
	}
	return list
}

// covering yields the rules about the pair: those that name it in the policy's
// order, then those that are about everyone.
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
