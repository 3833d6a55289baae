package engine

import (
	"context"
	"maps"
	"slices"

	"github.com/mayfly-ca/mayfly/ca/policy"
)

// OutdatedServers are a destination's servers whose printed configuration no longer fits the policy.
type OutdatedServers struct {
	Destination string
	Server      string   // as `mayfly trust --for` names it
	Changed     string   // "logins" or "port"
	Guards      []string // the names of the destination's guards
}

// OutdatedBy returns the servers whose configuration must be printed again once next is in force.
func (c *CA) OutdatedBy(ctx context.Context, caller *Caller, next *policy.Policy) ([]OutdatedServers, error) {
	if err := c.requireRole(ctx, caller, "OutdatedBy", policy.RoleOperator); err != nil {
		return nil, err
	}
	current := caller.snapshot.policy
	var list []OutdatedServers
	for _, name := range slices.Sorted(maps.Keys(next.Destinations)) {
		before, after := current.Destinations[name], next.Destinations[name]
		if before == nil {
			continue
		}
		outdated := OutdatedServers{Destination: name, Changed: "logins"}
		traits := after.Kind.Traits()
		switch {
		case !traits.Guarded:
			continue
		case !traits.ServerTLS:
			outdated.Server = "sshd"
		case after.Protocol == "postgres":
			outdated.Server = "postgres"
		case after.Port != before.Port:
			outdated.Server, outdated.Changed = "haproxy", "port"
		default:
			continue
		}
		if outdated.Changed == "logins" && slices.Equal(current.GrantedLogins(before), next.GrantedLogins(after)) {
			continue
		}
		guards, err := c.store.Guards(ctx, name)
		if err != nil {
			return nil, storeError(err)
		}
		for _, g := range guards {
			outdated.Guards = append(outdated.Guards, g.Name())
		}
		// The configuration of an sshd with no guard names no login.
		if traits.ServerTLS || len(guards) > 0 {
			list = append(list, outdated)
		}
	}
	return list, nil
}
