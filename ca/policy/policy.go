package policy

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/plumbing/suggest"
)

// A Policy says which agent may reach which destination, and how. Whatever it does not grant is refused, so the zero
// Policy refuses everything. A Policy is safe for concurrent use, and must not be changed once it is in use.
type Policy struct {
	// Source is the text that the policy was read from. The CA stores this text, not the parsed policy.
	Source []byte
	// Files holds the content of each file that Source names, by name. The CA stores the files with Source.
	Files map[string]string
	// Features lists, sorted, the parts of the policy language that Source uses.
	Features []string

	// Destinations holds the destinations by name.
	Destinations map[string]*Destination
	// Agents holds the agents' names.
	Agents Set
	// PlatformAgents maps an agent platform's id for an agent to the agent's name in the policy.
	PlatformAgents map[string]string
	// Limits holds each agent's limits, by the agent's name. Read it with [Policy.LimitsOf].
	Limits map[string]Limits
	// Workloads lists the OIDC identities that may enrol as agents.
	Workloads []*Workload
	// Principals lists the control planes and the approvers.
	Principals Principals

	// Grants is in the order of the source, because the first grant that matches a request decides.
	Grants []*Grant
	// Denials override the grants.
	Denials []*Denial

	once  sync.Once // It builds the index at the first use.
	index *policyIndex
}

// Destination returns the destination of that name, or the error of [NotInPolicy].
func (p *Policy) Destination(name string) (*Destination, error) {
	if d := p.Destinations[name]; d != nil {
		return d, nil
	}
	return nil, NotInPolicy("destination", name, slices.Collect(maps.Keys(p.Destinations)))
}

// Approver returns the approver of that name, or nil.
func (p *Policy) Approver(name string) *Principal {
	for _, principal := range p.Principals {
		if principal.Role == RoleApprover && principal.Name == name {
			return principal
		}
	}
	return nil
}

// LimitsOf returns an agent's limits. An agent that was removed from the policy has [DefaultLimits].
func (p *Policy) LimitsOf(agent string) Limits {
	if limits, ok := p.Limits[agent]; ok {
		return limits
	}
	return DefaultLimits
}

// Logins returns, sorted, the logins that the grants for a destination name. A parameter is shown as *.
func (p *Policy) Logins(destination string) []string {
	logins := Set{}
	for _, g := range p.Grants {
		if g.What[destination] && g.Login != nil {
			logins[g.Login.fill(func(string) string { return "*" })] = true
		}
	}
	return logins.Sorted()
}

// GrantedLogins returns, sorted, every SSH principal or X.509 common name that a destination's certificates can have.
// These are the [Policy.Logins], and the agents of each grant that names no login.
func (p *Policy) GrantedLogins(d *Destination) []string {
	logins := Set{}
	for _, login := range p.Logins(d.Name) {
		logins[login] = true
	}
	for _, g := range p.Grants {
		if d.Kind.Traits().HasLogin && g.What[d.Name] && g.Login == nil {
			maps.Copy(logins, g.Who)
		}
	}
	return logins.Sorted()
}

// NotInPolicy returns an error of reason [ca.NotFound] for a name that the policy lacks. What is a noun such as
// "agent". The hint suggests one of the known names.
func NotInPolicy(what, name string, known []string) error {
	return ca.Errorf(ca.NotFound, "the policy has no %s %.63q", what, name).WithHint("%s", suggest.From(name, known))
}

// DefaultJWKSCache is how long a verifier may cache a JWKS unless the policy says otherwise. Anthropic's workload
// identity federation asks that a key be published this long before it signs.
const DefaultJWKSCache = 15 * time.Minute

// A Destination is a service that agents reach. It has a root of its own, so a credential for it opens no other.
type Destination struct {
	// Name is what rules and agents call the destination.
	Name string
	// Kind is the sort of credential that the destination takes.
	Kind pki.Kind
	// Hosts lists the names or addresses of the destination's servers. A name may start with the wildcard "*.".
	Hosts []string
	// Port is the servers' port, or 0 if the policy gives none.
	Port int
	// Protocol is what the servers speak over TLS: "http", "postgres" or "tcp". It is "" for SSH.
	Protocol string
	// Direct means that the root signs X.509 leaves itself, with no intermediate.
	Direct bool
	// RotateEvery is the age at which the CA replaces the destination's roots. Zero means never.
	RotateEvery time.Duration

	// ServerCA holds, in PEM, the certificates against which clients verify TLS servers that have no host certificate
	// from Mayfly.
	ServerCA string
	// HostKeys does the same for SSH servers. Each entry is a line of a .pub file.
	HostKeys []string

	// Audience is the aud claim of a JWT.
	Audience string
	// JWKSCache is how long a verifier of JWTs may cache the keys.
	JWKSCache time.Duration
	// Fetched means that every verifier of JWTs fetches the keys from the CA, and that none was given a fixed copy.
	Fetched bool
}

// A Set is a set of names.
type Set map[string]bool

// Sorted returns the names in order. The result is never nil, because a filter would take nil to mean every name.
func (s Set) Sorted() []string {
	names := make([]string, 0, len(s))
	for name := range s {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}
