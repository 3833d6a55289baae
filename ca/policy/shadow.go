package policy

import (
	"iter"
	"net/netip"
	"slices"
)

var anywhere = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}

// ShadowedBy returns the earlier grants that between them take every request that the grant at
// position is about, or nil if it can be reached. Denials do not count: one added in a hurry must always load.
func (l *Linter) ShadowedBy(position int) []string {
	g, takers := l.policy.Grants[position], map[int]bool{}
	destinations := l.destinations.of(g.What)
	for _, agentGrants := range l.agents.of(g.Who) {
		for _, destinationGrants := range destinations {
			for _, network := range g.networks() {
				earlier := l.earlierInBoth(agentGrants, destinationGrants, position)
				if l.reaches(g, earlier, network, takers) || l.Exhausted() {
					return nil
				}
			}
		}
	}
	names := Set{}
	for taker := range takers {
		names[l.policy.Grants[taker].Name] = true
	}
	return names.Sorted()
}

func (g *Grant) networks() []netip.Prefix {
	if g.Where == nil {
		return anywhere
	}
	return g.Where
}

// earlierInBoth yields the positions below limit that are in both lists, which are ascending.
func (l *Linter) earlierInBoth(a, b []int, limit int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for len(a) > 0 && len(b) > 0 && a[0] < limit && b[0] < limit {
			l.steps++
			if a[0] > b[0] {
				a, b = b, a
			}
			if a[0] < b[0] {
				skip, _ := slices.BinarySearch(a, b[0])
				a = a[skip:]
				continue
			}
			if !yield(a[0]) {
				return
			}
			a, b = a[1:], b[1:]
		}
	}
}

// reaches reports whether the earlier grants leave g any time of the week, and notes those that take some.
func (l *Linter) reaches(g *Grant, earlier iter.Seq[int], network netip.Prefix, takers map[int]bool) bool {
	left, window := []span{{0, minutesAWeek}}, g.When
	if window != nil {
		left = window.spans
	}
	holdsNetwork := func(n netip.Prefix) bool { return n.Bits() <= network.Bits() && n.Contains(network.Addr()) }
	for position := range earlier {
		before := l.policy.Grants[position]
		l.steps += len(before.networks())
		switch {
		case !slices.ContainsFunc(before.networks(), holdsNetwork):
			continue
		case before.When == nil:
			left = nil
		case window == nil || window.zone.String() == before.When.zone.String():
			l.steps += lookupSteps * len(left) * len(before.When.spans)
			if l.Exhausted() {
				return true
			}
			left, window = without(left, before.When.spans), before.When
		default:
			continue // Two zones do not keep their distance all year.
		}
		l.steps += lookupSteps
		takers[position] = true
		if len(left) == 0 {
			return false
		}
	}
	return true
}

func without(spans, taken []span) []span {
	for _, t := range taken {
		var rest []span
		for _, s := range spans {
			rest = append(rest, span{s.from, min(s.to, t.from)}, span{max(s.from, t.to), s.to})
		}
		spans = slices.DeleteFunc(rest, func(s span) bool { return s.from >= s.to })
	}
	return spans
}
