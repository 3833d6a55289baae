package policy

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/plumbing/duration"
	"github.com/mayfly-ca/mayfly/internal/plumbing/suggest"
)

// The bounds on a credential's lifetime.
const (
	MinTTL     = 10 * time.Second
	DefaultTTL = 5 * time.Minute
	MaxTTL     = time.Hour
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
	Kind     pki.Kind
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

// unconditional reports whether the denial holds whatever the session has had.
func (d *Denial) unconditional() bool { return d.After == nil }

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

// Digest is the Terms of an approval under g.
func (g *Grant) Digest(destination string, values Values) string {
	login, command, _ := g.fill(values)
	var pairs []string
	for _, p := range g.Params {
		pairs = append(pairs, p.Name, values.Get(p.Name).Text)
	}
	return ca.Fingerprint(fmt.Appendf(nil, "%q", [][]string{{destination, g.Name, g.TTL.String(), login, command}, g.Extensions, g.SourceAddress, g.Confirm.Sorted(), pairs}))
}

func (p *Policy) Approver(name string) *Principal {
	for _, principal := range p.Principals {
		if principal.Role == RoleApprover && principal.Name == name {
			return principal
		}
	}
	return nil
}

// DefaultJWKSCache is how long a verifier may keep a JWKS. Anthropic's workload
// identity federation asks that a key be published this long before it signs.
const DefaultJWKSCache = 15 * time.Minute

// GrantedLogins returns the SSH principals or X.509 common names that a destination's
// certificates can have, with * for a parameter.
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

func (l Limits) PerSecond() float64 { return float64(l.Calls) / l.Per.Seconds() }

// LimitsOf also answers for an agent that has left the policy.
func (p *Policy) LimitsOf(agent string) Limits {
	if limits, ok := p.Limits[agent]; ok {
		return limits
	}
	return DefaultLimits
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
		for _, f := range r.reverseDenials {
			route.ReverseDenials = append(route.ReverseDenials, f.denial)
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
				if !d.unconditional() && !d.Tripwire {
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

// Describe says in words what the grant gives at a destination of that kind, and what it asks.
func (g *Grant) Describe(kind pki.Kind) (terms []string) {
	add := func(applies bool, format string, args ...any) {
		if applies {
			terms = append(terms, fmt.Sprintf(format, args...))
		}
	}
	add(true, "lasts %s", duration.Format(g.TTL))
	add(kind.Traits().HasLogin && g.Login != nil, "as %s", g.Login)
	add(kind.Traits().HasOptions && g.Command != nil, "runs only %s", g.Command)
	add(kind.Traits().HasOptions && g.Extensions != nil, "with %s", strings.Join(g.Extensions, ", "))
	add(kind.Traits().HasOptions && g.SourceAddress != nil, "logs in only from %s", strings.Join(g.SourceAddress, ", "))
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

// DescribeReverse is [Denial.Request] for a route that has the denial among its Fences.
func (d *Denial) DescribeReverse() []string {
	return []string{"while it holds a credential for " + cmp.Or(strings.Join(d.What.Sorted(), " or "), "anything")}
}

// Describe says in words when the denial holds, and what it does.
func (d *Denial) Describe() []string {
	terms := []string{"always"}
	if !d.unconditional() {
		terms[0] = "after " + strings.Join(d.After.Sorted(), " or ")
	}
	if d.Tripwire {
		terms = append(terms, "asking ends the session")
	}
	return terms
}

// The other bounds on a session.
const (
	DefaultSessionTTL = 8 * time.Hour
	MaxAnchors        = 32
	MaxAnchorValue    = 1024
)

// Logins returns those that are granted at a destination, with * for a parameter.
func (p *Policy) Logins(destination string) []string {
	logins := Set{}
	for _, g := range p.Grants {
		if g.What[destination] && g.Login != nil {
			logins[g.Login.fill(func(string) string { return "*" })] = true
		}
	}
	return logins.Sorted()
}

func (p *Policy) Destination(name string) (*Destination, error) {
	if d := p.Destinations[name]; d != nil {
		return d, nil
	}
	return nil, NotInPolicy("destination", name, slices.Collect(maps.Keys(p.Destinations)))
}

func NotInPolicy(what, name string, known []string) error {
	return ca.Errorf(ca.NotFound, "the policy has no %s %.63q", what, name).WithHint("%s", suggest.From(name, known))
}
