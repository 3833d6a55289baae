package policy

import (
	"iter"
	"maps"
	"slices"
)

// A Route is all that the policy says about one agent and one destination.
type Route struct {
	// Agent is the agent's name.
	Agent string
	// Destination is the destination.
	Destination *Destination
	// Grants is in the order in which the grants are tried.
	Grants []*Grant
	// Denials lists the denials that apply to the pair.
	Denials []*Denial
	// ReverseDenials lists the denials that have this destination in [Denial.After]. Each refuses this destination
	// while the session holds a valid credential for a destination that the denial is about.
	ReverseDenials []*Denial

	// Revoked means that the agent or the destination is blocked. The policy does not know that, so the CA sets it.
	Revoked bool

	unreachable bool
}

// These are the results of [Route.State]. The API sends them as they are.
const (
	RouteDenied      = "denied"      // A denial always applies.
	RouteUngranted   = "ungranted"   // No grant applies.
	RouteUnreachable = "unreachable" // Each grant requires a destination that the agent cannot get.
	RouteRevoked     = "revoked"     // The agent or the destination is blocked.
	RouteGranted     = "granted"     // A grant applies.
)

// State returns the first of the Route constants that is true of the route. A request on a granted route must still
// meet the grant's conditions, and a denial that depends on the session's trail may still refuse it.
func (r Route) State() string {
	switch {
	case slices.ContainsFunc(r.Denials, (*Denial).unconditional):
		return RouteDenied
	case r.Grants == nil:
		return RouteUngranted
	case r.unreachable:
		return RouteUnreachable
	case r.Revoked:
		return RouteRevoked
	default:
		return RouteGranted
	}
}

// Routes returns one page of the routes to which a rule applies, sorted by agent and then by destination. It skips
// the first skip routes and returns at most limit. An agent or a destination other than "" filters the routes.
func (p *Policy) Routes(agent, destination string, skip int64, limit int) (list []Route) {
	reachable := map[string]Set{}
	for who, what := range p.routePairs(agent, destination) {
		if skip > 0 {
			skip--
			continue
		}
		if len(list) == limit {
			break
		}
		if reachable[who] == nil {
			reachable[who] = p.reachable(who)
		}
		r := p.rulesFor(who, what)
		route := Route{
			Agent:       who,
			Destination: p.Destinations[what],
			Grants:      r.grants,
			Denials:     r.denials,
			unreachable: !reachable[who][what],
		}
		for _, reverse := range r.reverseDenials {
			route.ReverseDenials = append(route.ReverseDenials, reverse.denial)
		}
		list = append(list, route)
	}
	return list
}

// routePairs yields the agent and the destination of each route. It starts from each agent's own rules, because most
// pairs in a large policy have no rule.
func (p *Policy) routePairs(onlyAgent, onlyDestination string) iter.Seq2[string, string] {
	filtered := onlyAgent != "" || onlyDestination != ""
	return func(yield func(string, string) bool) {
		for _, agent := range p.Agents.Sorted() {
			if onlyAgent != "" && agent != onlyAgent {
				continue
			}
			for _, name := range p.routeDestinations(agent, filtered).Sorted() {
				if onlyDestination != "" && name != onlyDestination {
					continue
				}
				if !yield(agent, name) {
					return
				}
			}
		}
	}
}

// routeDestinations returns the destinations that an agent's rules name. A denial of every destination adds them all
// only if the list is filtered, because in a full list those routes would bury the other agents' routes.
func (p *Policy) routeDestinations(agent string, filtered bool) Set {
	x := p.indexed()
	named := Set{}
	for _, g := range x.grants.forAgent(agent) {
		maps.Copy(named, g.What)
	}
	for _, d := range x.denials.forAgent(agent) {
		// A denial that depends on the trail changes nothing where there is no grant, unless it ends the session.
		if !d.unconditional() && !d.Tripwire {
			continue
		}
		maps.Copy(named, d.What)
		if d.What == nil && filtered {
			for name := range p.Destinations {
				named[name] = true
			}
		}
	}
	return named
}
