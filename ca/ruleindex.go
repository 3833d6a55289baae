package ca

import "iter"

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
