package engine

import (
	"context"
	"maps"
	"slices"

	"github.com/mayfly-ca/mayfly/ca/policy"
)

// Routes is [policy.Policy.Routes] for the policy in force, and also marks the routes that are revoked.
func (c *CA) Routes(
	ctx context.Context, caller *Caller, agent, destination string, skip int64, limit int,
) ([]policy.Route, error) {
	if err := c.requireRole(ctx, caller, "Routes", policy.RoleOperator); err != nil {
		return nil, err
	}
	snap := caller.snapshot
	if snap.unreadable != nil {
		return nil, snap.unreadable
	}
	if agent != "" && !snap.policy.Agents[agent] {
		return nil, snap.errNoAgent(agent)
	}
	if destination != "" {
		if _, err := snap.destination(destination); err != nil {
			return nil, err
		}
	}
	list := snap.policy.Routes(agent, destination, skip, limit)
	for i, r := range list {
		list[i].Revoked = snap.blocks.check(r.Agent, r.Destination.Name) != nil
	}
	return list, nil
}

// An Access is a destination with the grant by which a session may reach it.
type Access struct {
	Destination *policy.Destination
	Grant       *policy.Grant
	HostTrust   string // see [Credential.HostTrust]
	// OldestRoot is the oldest generation that the destination still trusts.
	OldestRoot int
}

// Destinations lists, by name, what an agent may ask for from its address, now or in a later time window.
// The session's trail may still rule some of them out.
func (c *CA) Destinations(ctx context.Context, caller *Caller) ([]Access, error) {
	if err := c.requireRole(ctx, caller, "Destinations", policy.RoleAgent); err != nil {
		return nil, err
	}
	return destinationsOf(caller), nil
}

func destinationsOf(caller *Caller) []Access {
	var list []Access
	snap := caller.snapshot
	agent := caller.Session.Agent
	for _, name := range slices.Sorted(maps.Keys(snap.policy.Destinations)) {
		d := snap.policy.Destinations[name]
		g := snap.policy.GrantOffered(agent, name, caller.now, caller.from)
		if g != nil && snap.blocks.check(agent, name) == nil && snap.clientAuthority(name) != nil {
			list = append(list, Access{d, g, snap.hostTrust(d), snap.clientAuthority(name).trusted[0].number})
		}
	}
	return list
}
