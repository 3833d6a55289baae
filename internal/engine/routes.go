package engine

import (
	"context"
	"maps"
	"slices"

	"github.com/mayfly-ca/mayfly/ca/policy"
)

// Routes returns up to limit of the pairs that a rule is about, by agent and then by
// destination, after skipping some. An agent or a destination, unless it is "", keeps only its own.
func (c *CA) Routes(ctx context.Context, caller *Caller, agent, destination string, skip int64, limit int) ([]policy.Route, error) {
	if err := c.requireRole(ctx, caller, "Routes", policy.RoleOperator); err != nil {
		return nil, err
	}
	v := caller.snapshot
	if v.unreadable != nil {
		return nil, v.unreadable
	}
	if agent != "" && !v.policy.Agents[agent] {
		return nil, v.errNoAgent(agent)
	}
	if destination != "" {
		if _, err := v.destination(destination); err != nil {
			return nil, err
		}
	}
	list := v.policy.Routes(agent, destination, skip, limit)
	for i, r := range list {
		list[i].Revoked = checkNotBlocked(v.blocks, r.Agent, r.Destination.Name) != nil
	}
	return list, nil
}

// An Access is a destination with the grant by which a session may reach it.
type Access struct {
	Destination *policy.Destination
	Grant       *policy.Grant
	HostTrust   string // see [Credential]
	// OldestRoot is the generation below which no credential opens it any more.
	OldestRoot int
}

// Destinations returns what an agent may ask for from where it is, by name: now
// or, failing that, at another time. Its trail may close some.
func (c *CA) Destinations(ctx context.Context, caller *Caller) ([]Access, error) {
	if err := c.requireRole(ctx, caller, "Destinations", policy.RoleAgent); err != nil {
		return nil, err
	}
	return destinationsOf(caller), nil
}

func destinationsOf(caller *Caller) []Access {
	var list []Access
	v, agent := caller.snapshot, caller.Session.Agent
	for _, name := range slices.Sorted(maps.Keys(v.policy.Destinations)) {
		d, g := v.policy.Destinations[name], v.policy.GrantOffered(agent, name, caller.now, caller.from)
		if g != nil && checkNotBlocked(v.blocks, agent, name) == nil && v.clients(name) != nil {
			list = append(list, Access{d, g, v.hostTrust(d), v.clients(name).trusted[0].number})
		}
	}
	return list
}
