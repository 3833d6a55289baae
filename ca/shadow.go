package ca

import (
	"net/netip"
	"slices"
)

var anywhere = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}

// ShadowedBy returns the earlier grants that between them take every request
// that g is about, or nil if g can be reached. Denials do not count: one added
// in a hurry must always load.
func (p *Policy) ShadowedBy(g *Grant) []string {
	takers := Set{}
	for agent := range g.Who {
		for destination := range g.What {
			for _, network := range g.networks() {
				if p.reaches(g, agent, destination, network, takers) {
					return nil
				}
			}
		}
	}
	return takers.Sorted()
}

func (g *Grant) networks() []netip.Prefix {
	if g.Where == nil {
		return anywhere
	}
	return g.Where
}

// reaches reports whether the grants before g leave it any time of the week, and notes those that take some.
func (p *Policy) reaches(g *Grant, agent, destination string, network netip.Prefix, takers Set) bool {
	left, window := []span{{0, minutesAWeek}}, g.When
	if window != nil {
		left = window.spans
	}
	for before := range p.indexed().grants.covering(agent, destination) {
		switch {
		case before == g:
			return true
		case !slices.ContainsFunc(before.networks(), func(n netip.Prefix) bool { return n.Bits() <= network.Bits() && n.Contains(network.Addr()) }):
			continue
		case before.When == nil:
			left = nil
		case window == nil || window.zone.String() == before.When.zone.String():
			left, window = without(left, before.When.spans), before.When
		default:
			continue // Two zones do not keep their distance all year.
		}
		takers[before.Name] = true
		if len(left) == 0 {
			break
		}
	}
	return false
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
