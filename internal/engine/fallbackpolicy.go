package engine

import (
	"context"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
)

// fallbackPolicy takes the place of a stored policy that this release cannot read. It grants nothing and names
// no caller. It has only what operators need to revoke and to apply another policy, and what guards need to follow.
func fallbackPolicy(
	ctx context.Context, from snapshotReader, snap *snapshot, last *policy.Policy,
) (*policy.Policy, error) {
	p := &policy.Policy{Destinations: map[string]*policy.Destination{}, Agents: policy.Set{}}
	for _, a := range snap.authorities {
		if a.Purpose != rotation.ForClients {
			continue
		}
		d := last.Destinations[a.Destination]
		if d == nil || d.Kind != a.Kind {
			d = &policy.Destination{Name: a.Destination, Kind: a.Kind}
		}
		p.Destinations[d.Name] = d
	}
	agents, err := from.AgentsWithSessions(ctx)
	for _, agent := range agents {
		p.Agents[agent] = true
	}
	return p, err
}

func errUnreadable(version int, cause error) *ca.Error {
	const problem = "this server cannot read policy version %d, so it serves only operators and guards"
	return ca.Errorf(ca.PolicyUnsupported, problem, version).
		WithHint("an operator must upgrade it, or apply a policy that it can read").WithCause(cause)
}

// checkServing fails if the CA cannot serve callers of that role at present. It always serves operators.
func (s *snapshot) checkServing(role policy.Role) error {
	switch {
	case role == policy.RoleOperator:
		return nil
	case s.blocks.has(restoreLock):
		return errRestoreLock()
	case role == policy.RoleGuard:
		return nil
	default:
		return s.unreadable
	}
}
