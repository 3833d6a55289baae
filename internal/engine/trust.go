package engine

import (
	"context"

	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
)

// Trust is what the two sides of a destination check each other against.
type Trust struct {
	Destination *policy.Destination
	Clients     string   // the content of the file that its servers must trust
	Hosts       string   // see [Credential.HostTrust]
	Logins      []string // that the policy grants there, with * for a parameter
	Issuer      string   // the iss claim of its JWTs
}

// Trust returns a destination's roots.
func (c *CA) Trust(ctx context.Context, caller *Caller, destination string) (*Trust, error) {
	if err := c.requireRole(ctx, caller, "Trust", policy.RoleOperator); err != nil {
		return nil, err
	}
	snap := caller.snapshot
	if snap.unreadable != nil {
		return nil, snap.unreadable
	}
	a, err := snap.authority(rotation.ForClients, destination)
	if err != nil {
		return nil, err
	}
	d := snap.policy.Destinations[destination]
	t := &Trust{Destination: d, Clients: a.trustFile(), Hosts: snap.hostTrust(d), Logins: snap.policy.GrantedLogins(d)}
	if d.Kind.Traits().PublishedRoots {
		t.Issuer = c.jwtIssuer(a)
	}
	return t, nil
}

// hostTrust returns what a client checks the destination's servers against: PEM roots, or lines for
// known_hosts. It has what the policy names and, once a guard has asked for a host certificate, the host roots.
// Both are trusted, since a destination's servers get their certificates one at a time.
func (s *snapshot) hostTrust(d *policy.Destination) string {
	profile, err := d.Kind.Profile()
	if err != nil {
		return "" // ApplyPolicy refuses a destination of an unknown kind.
	}
	servers := pki.Servers{Hosts: d.Hosts, Port: d.Port, ServerCA: d.ServerCA, HostKeys: d.HostKeys}
	return profile.HostTrust(servers, s.hostAuthority(d.Name).publicRoots())
}
