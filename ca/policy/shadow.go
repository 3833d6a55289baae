package policy

import (
	"iter"
	"net/netip"
	"slices"
)

var anywhere = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}

// ShadowedBy returns the names of the earlier grants that together match every request which the grant at position
// would match. It returns nil if some request can reach the grant. Denials are ignored, because a denial that is added
// in an emergency must never make the policy invalid.
func (l *Linter) ShadowedBy(position int) []string {
	g := l.policy.Grants[position]
	shadowing := map[int]bool{} // The keys are positions of earlier grants.
	destinations := l.destinations.of(g.What)
	for _, agentGrants := range l.agents.of(g.Who) {
		for _, destinationGrants := range destinations {
			for _, network := range g.networks() {
				earlier := l.earlierInBoth(agentGrants, destinationGrants, position)
				if l.reachable(g, earlier, network, shadowing) || l.Exhausted() {
					return nil
				}
			}
		}
	}
	names := Set{}
	for earlier := range shadowing {
		names[l.policy.Grants[earlier].Name] = true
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

// reachable reports whether the earlier grants leave g any time of the week for requests from the network.
// It adds to shadowing each earlier grant that it subtracts from that time.
func (l *Linter) reachable(g *Grant, earlier iter.Seq[int], network netip.Prefix, shadowing map[int]bool) bool {
	left := []span{{0, minutesAWeek}}
	window := g.When // Unless it is nil, this gives the time zone of the spans that are left.
	if window != nil {
		left = window.spans
	}
	hasNetwork := func(n netip.Prefix) bool { return n.Bits() <= network.Bits() && n.Contains(network.Addr()) }
	for position := range earlier {
		before := l.policy.Grants[position]
		l.steps += len(before.networks())
		switch {
		case !slices.ContainsFunc(before.networks(), hasNetwork):
			continue
		case before.When == nil:
			left = nil
		case window == nil || window.zone.String() == before.When.zone.String():
			l.steps += lookupSteps * len(left) * len(before.When.spans)
			if l.Exhausted() {
				return true
			}
			left = without(left, before.When.spans)
			window = before.When
		default:
			continue // The offset between two time zones can change during the year.
		}
		l.steps += lookupSteps
		shadowing[position] = true
		if len(left) == 0 {
			return false
		}
	}
	return true
}

// without returns the parts of spans that are outside all of taken.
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
