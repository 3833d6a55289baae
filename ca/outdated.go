package ca

import (
	"context"
	"maps"
	"slices"
)

// OutdatedServers are a destination's servers whose printed configuration no longer fits the policy.
type OutdatedServers struct {
	Destination string
	Server      string   // as `mayfly trust --for` names it
	Changed     string   // "logins" or "port"
	Guards      []string // the names of the destination's guards
}

// OutdatedBy returns the servers whose configuration must be printed again once next is in force.
func (c *CA) OutdatedBy(ctx context.Context, caller *Caller, next *Policy) ([]OutdatedServers, error) {
	current := caller.view.policy
	var list []OutdatedServers
	for _, name := range slices.Sorted(maps.Keys(next.Destinations)) {
		before, after := current.Destinations[name], next.Destinations[name]
		if before == nil {
			continue
		}
		outdated := OutdatedServers{Destination: name, Changed: "logins"}
		switch {
		case after.Kind == SSH:
			outdated.Server = "sshd"
		case after.Kind == X509 && after.Protocol == "postgres":
			outdated.Server = "postgres"
		case after.Kind == X509 && after.Port != before.Port:
			outdated.Server, outdated.Changed = "haproxy", "port"
		default:
			continue
		}
		if outdated.Changed == "logins" && slices.Equal(current.grantedLogins(before), next.grantedLogins(after)) {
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
		if after.Kind != SSH || len(guards) > 0 {
			list = append(list, outdated)
		}
	}
	return list, nil
}

// grantedLogins returns the SSH principals or X.509 common names that a destination's
// certificates can have, with * for a parameter.
func (p *Policy) grantedLogins(d *Destination) []string {
	logins := Set{}
	for _, login := range p.logins(d.Name) {
		logins[login] = true
	}
	for _, g := range p.Grants {
		if d.Kind == X509 && g.What[d.Name] && g.Login == nil {
			maps.Copy(logins, g.Who)
		}
	}
	return logins.Sorted()
}
