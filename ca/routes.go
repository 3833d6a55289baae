package ca

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/mayfly-ca/mayfly/internal/duration"
)

// A Route is all that the policy says of one agent and one destination.
type Route struct {
	Agent       string
	Destination *Destination
	Grants      []*Grant // in the order in which they are tried
	Denials     []*Denial
	// Fences are denials of other destinations `after` this one. Each closes it while the session holds a credential for those.
	Fences []*Denial

	// Revoked is for the CA to set, while the agent or the destination is blocked.
	Revoked bool

	unreachable bool
}

// State returns "granted", "denied", "ungranted", "unreachable" or "revoked". A route that is
// granted still has its grants' terms, and may have a denial that the trail brings on.
func (r Route) State() string {
	switch {
	case slices.ContainsFunc(r.Denials, (*Denial).outright):
		return "denied"
	case r.Grants == nil:
		return "ungranted"
	case r.unreachable:
		return "unreachable"
	case r.Revoked:
		return "revoked"
	default:
		return "granted"
	}
}

// Routes returns up to limit of the pairs that a rule is about, by agent and then by
// destination, after skipping some. An agent or a destination, unless it is "", keeps only its own.
func (c *CA) Routes(caller *Caller, agent, destination string, skip int64, limit int) ([]Route, error) {
	v := caller.view
	if v.unreadable != nil {
		return nil, v.unreadable
	}
	if agent != "" && !v.policy.Agents[agent] {
		return nil, v.noAgent(agent)
	}
	if destination != "" {
		if _, err := v.destination(destination); err != nil {
			return nil, err
		}
	}
	list := v.policy.Routes(agent, destination, skip, limit)
	for i, r := range list {
		list[i].Revoked = blocked(v.blocks, r.Agent, r.Destination.Name) != nil
	}
	return list, nil
}

// Routes returns up to limit of the pairs that a rule is about, by agent and then by
// destination, after skipping some. An agent or a destination, unless it is "", keeps only its own.
func (p *Policy) Routes(agent, destination string, skip int64, limit int) (list []Route) {
	reachable := map[string]Set{}
	for agent, name := range p.pairs(agent, destination) {
		if skip--; skip >= 0 {
			continue
		} else if len(list) == limit {
			break
		}
		if reachable[agent] == nil {
			reachable[agent] = p.reachable(agent)
		}
		r := p.rulesFor(agent, name)
		route := Route{
			Agent: agent, Destination: p.Destinations[name], Grants: r.grants, Denials: r.denials,
			unreachable: !reachable[agent][name],
		}
		for _, f := range r.fences {
			route.Fences = append(route.Fences, f.denial)
		}
		list = append(list, route)
	}
	return list
}

// pairs goes by each agent's own rules, since most pairs of a large policy have none.
func (p *Policy) pairs(onlyAgent, onlyDestination string) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		x, all := p.indexed(), Set{}
		for name := range p.Destinations {
			all[name] = true
		}
		for _, agent := range p.Agents.Sorted() {
			if agent != cmp.Or(onlyAgent, agent) {
				continue
			}
			named := Set{}
			for _, g := range x.grants.about(agent) {
				maps.Copy(named, g.What)
			}
			// A denial that waits for the trail changes nothing where there is no grant, unless it ends the session.
			for _, d := range x.denials.about(agent) {
				if !d.outright() && !d.Tripwire {
					continue
				}
				maps.Copy(named, d.What)
				// One of everything would bury the other agents' routes.
				if d.What == nil && onlyAgent+onlyDestination != "" {
					maps.Copy(named, all)
				}
			}
			for _, name := range named.Sorted() {
				if name == cmp.Or(onlyDestination, name) && !yield(agent, name) {
					return
				}
			}
		}
	}
}

// Terms says in words what the grant gives at a destination of that kind, and what it asks.
func (g *Grant) Terms(kind Kind) (terms []string) {
	add := func(applies bool, format string, args ...any) {
		if applies {
			terms = append(terms, fmt.Sprintf(format, args...))
		}
	}
	add(true, "lasts %s", duration.Format(g.TTL))
	add(kind != JWT && g.Login != nil, "as %s", g.Login)
	add(kind == SSH && g.Command != nil, "runs only %s", g.Command)
	add(kind == SSH && g.Extensions != nil, "with %s", strings.Join(g.Extensions, ", "))
	add(kind == SSH && g.SourceAddress != nil, "logs in only from %s", strings.Join(g.SourceAddress, ", "))
	add(g.When != nil, "on %s", g.When)
	add(g.Where != nil, "from %s", strings.Trim(fmt.Sprint(g.Where), "[]"))
	add(g.Requires != nil, "only after %s", strings.Join(g.Requires.Sorted(), " and "))
	add(g.WhyRequired, "takes a reason")
	for _, p := range g.Params {
		add(p.Bind != nil, "binds %s", p.Name)
		add(p.Pin, "pins %s", p.Name)
		add(p.Assert != nil, "checks %s", p.Name)
		add(p.Bind == nil && !p.Pin && p.Assert == nil, "takes any %s", p.Name)
	}
	add(g.Quota > 0, "%d per session", g.Quota)
	add(g.Confirm != nil, "if %s approves", strings.Join(g.Confirm.Sorted(), " or "))
	return terms
}

// FenceTerms is [Denial.Terms] for a route that has the denial among its Fences.
func (d *Denial) FenceTerms() []string {
	return []string{"while it holds a credential for " + cmp.Or(strings.Join(d.What.Sorted(), " or "), "anything")}
}

// Terms says in words when the denial holds, and what it does.
func (d *Denial) Terms() []string {
	terms := []string{"always"}
	if !d.outright() {
		terms[0] = "after " + strings.Join(d.After.Sorted(), " or ")
	}
	if d.Tripwire {
		terms = append(terms, "asking ends the session")
	}
	return terms
}

// An Access is a destination with the grant by which a session may reach it.
type Access struct {
	Destination *Destination
	Grant       *Grant
	HostTrust   string // see [Credential]
	// OldestRoot is the generation below which no credential opens it any more.
	OldestRoot int
}

// Destinations returns what an agent may ask for from where it is, by name: now
// or, failing that, at another time. Its trail may close some.
func (c *CA) Destinations(caller *Caller) []Access {
	var list []Access
	v, agent := caller.view, caller.Session.Agent
	for _, name := range slices.Sorted(maps.Keys(v.policy.Destinations)) {
		d, g := v.policy.Destinations[name], v.policy.GrantOffered(agent, name, caller.now, caller.from)
		if g != nil && blocked(v.blocks, agent, name) == nil && v.clients(name) != nil {
			list = append(list, Access{d, g, v.hostTrust(d), v.clients(name).trusted[0].number})
		}
	}
	return list
}
