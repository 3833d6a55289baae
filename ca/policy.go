package ca

import (
	"slices"
	"sync"
	"time"
)

// The bounds on a credential's lifetime.
const (
	MinTTL     = 10 * time.Second
	DefaultTTL = 5 * time.Minute
	MaxTTL     = time.Hour
)

// A Kind is the sort of credential that a destination takes.
type Kind string

// The kinds.
const (
	X509 Kind = "x509"
	SSH  Kind = "ssh"
	JWT  Kind = "jwt"
)

// A Policy says which agent may reach which destination, and how. Whatever it
// does not grant is refused, so the zero Policy refuses everything. It must not
// change once it is in use.
type Policy struct {
	Source         []byte // the file that it was read from, which is what is stored
	Destinations   map[string]*Destination
	Agents         Set
	PlatformAgents map[string]string // a platform's id for an agent → its name here
	Workloads      []*Workload
	Principals     Principals
	Grants         []*Grant // in order: the first that matches decides
	Denials        []*Denial

	once    sync.Once
	grants  ruleIndex[*Grant]
	denials ruleIndex[*Denial]
}

// A Set is a set of names.
type Set map[string]bool

// A Destination is a resource with a root of its own.
type Destination struct {
	Name     string
	Kind     Kind
	Hosts    []string
	Port     int
	Protocol string
	Direct   bool // the root signs X.509 leaves itself
	// RotateEvery, unless zero, is the age at which the CA replaces its roots.
	RotateEvery time.Duration

	// For JWT alone.
	Audience  string
	JWKSCache time.Duration // how long a verifier may keep its keys
	Fetched   bool          // every verifier fetches them, and none was given a copy
}

// A Rule is what grants and denials share: whom and what they are about.
type Rule struct {
	Name string
	Who  Set // agents; nil means all
	What Set // destinations; nil means all
}

// A Grant lets agents have credentials for destinations.
type Grant struct {
	Rule
	TTL   time.Duration
	Login string // SSH principal, or X.509 common name in place of the agent's name

	// For SSH alone.
	Command       string
	Extensions    []string
	SourceAddress []string
}

// A Denial refuses, whatever the grants say.
type Denial struct{ Rule }

func (r *Rule) rule() *Rule { return r }

func (r *Rule) covers(agent, destination string) bool {
	return (r.Who == nil || r.Who[agent]) && (r.What == nil || r.What[destination])
}

// LoginFor returns the name that the agent's certificates carry.
func (g *Grant) LoginFor(agent string) string {
	if g.Login != "" {
		return g.Login
	}
	return agent
}

func (p *Policy) index() {
	p.once.Do(func() { p.grants, p.denials = newRuleIndex(p.Grants), newRuleIndex(p.Denials) })
}

// match returns the denial that refuses the pair or else the grant that allows
// it. Both are nil if no rule is about it.
func (p *Policy) match(agent, destination string) (*Grant, *Denial) {
	p.index()
	for d := range p.denials.covering(agent, destination) {
		return nil, d
	}
	for g := range p.grants.covering(agent, destination) {
		return g, nil
	}
	return nil, nil
}

// ShadowedBy returns the earlier grants that between them take every request
// that g is about, or nil if g can be reached. Denials do not count: one added
// in a hurry must always load.
func (p *Policy) ShadowedBy(g *Grant) []string {
	p.index()
	earlier := Set{}
	for agent := range g.Who {
		for destination := range g.What {
			for first := range p.grants.covering(agent, destination) {
				if first == g {
					return nil
				}
				earlier[first.Name] = true
				break
			}
		}
	}
	return earlier.Sorted()
}

// Sorted returns the names in order.
func (s Set) Sorted() []string {
	names := make([]string, 0, len(s))
	for name := range s {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}
