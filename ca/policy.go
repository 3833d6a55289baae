package ca

import (
	"net/netip"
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
	Source         []byte            // the file that it was read from, which is what is stored
	Files          map[string]string // those that Source names, which are stored with it
	Destinations   map[string]*Destination
	Agents         Set
	PlatformAgents map[string]string // a platform's id for an agent → its name here
	Limits         map[string]Limits // by agent
	Workloads      []*Workload
	Principals     Principals
	Grants         []*Grant // in order: the first that matches decides
	Denials        []*Denial
	// Features are the parts of the policy language that Source uses, in order.
	Features []string

	once  sync.Once
	index *policyIndex
}

// A Set is a set of names.
type Set map[string]bool

// Limits bound what each session of an agent can ask of the CA and of approvers.
type Limits struct {
	Calls       int // at once, and in each Per from then on
	Per         time.Duration
	MaxPending  int           // requests that wait for approval
	ApprovalTTL time.Duration // for which one waits, and then for which its answer holds
}

// DefaultLimits are far above what a session that renews every certificate at its shortest needs.
var DefaultLimits = Limits{Calls: 600, Per: time.Minute, MaxPending: 5, ApprovalTTL: 30 * time.Minute}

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

	// Until a guard has its servers certified, clients check them against these.
	ServerCA string   // PEM
	HostKeys []string // lines as in a .pub file

	// For JWT alone.
	Audience  string
	JWKSCache time.Duration // how long a verifier may keep its keys
	Fetched   bool          // every verifier fetches them, and none was given a copy
}

// A Rule is what grants and denials share: whom and what they are about.
type Rule struct {
	Name string
	Line int // in the policy's source
	Who  Set // agents; nil means all
	What Set // destinations; nil means all
}

// A Grant lets agents have credentials for destinations.
type Grant struct {
	Rule

	// These two, like who and what, choose the grant. All the rest can only refuse.
	When  *Window        // nil means always
	Where []netip.Prefix // nil means anywhere

	WhyRequired bool
	Params      []*Param
	Requires    Set // destinations, each of which the session must have had
	Quota       int // credentials per session; 0 for no limit
	Confirm     Set // approvers, one of whom must agree

	TTL   time.Duration
	Login Template // SSH principal, or X.509 common name in place of the agent's name

	// For SSH alone.
	Command       Template
	Extensions    []string
	SourceAddress []string
}

// A Denial refuses, whatever the grants say.
type Denial struct {
	Rule

	After    Set  // destinations; unless nil, it holds only once the session has had one of them
	Tripwire bool // asking ends the session
}

func (r *Rule) rule() *Rule { return r }

func (r *Rule) covers(agent, destination string) bool {
	return (r.Who == nil || r.Who[agent]) && (r.What == nil || r.What[destination])
}

// outright reports whether the denial holds whatever the session has had.
func (d *Denial) outright() bool { return d.After == nil }

// Rationed reports whether each credential spends something, so that none should be fetched unasked.
func (g *Grant) Rationed() bool { return g.Quota > 0 || g.Confirm != nil }

func (g *Grant) reachableFrom(address netip.Addr) bool {
	return g.Where == nil || slices.ContainsFunc(g.Where, func(p netip.Prefix) bool { return p.Contains(address) })
}

// Sorted returns the names in order. It is never nil, which a filter would take for all.
func (s Set) Sorted() []string {
	names := make([]string, 0, len(s))
	for name := range s {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}
