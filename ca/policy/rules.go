package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

// A Rule is the part that grants and denials share: a name, and the requests to which the rule applies.
type Rule struct {
	// Name identifies the rule in the ledger.
	Name string
	// Line is the rule's line in the policy's source.
	Line int
	// Who holds the agents to which the rule applies. Nil means all agents.
	Who Set
	// What holds the destinations to which the rule applies. Nil means all destinations.
	What Set
}

// rule lets generic code reach the Rule that is embedded in a grant or a denial.
func (r *Rule) rule() *Rule { return r }

func (r *Rule) covers(agent, destination string) bool {
	return (r.Who == nil || r.Who[agent]) && (r.What == nil || r.What[destination])
}

// A Grant lets agents have credentials for destinations.
//
// Who, What, When and Where decide whether the grant matches a request. Once a grant matches, its other conditions
// can only refuse the request: no later grant is tried.
type Grant struct {
	Rule

	// When holds the times at which the grant matches. Nil means always.
	When *Window
	// Where lists the networks from which the grant matches. Nil means anywhere.
	Where []netip.Prefix

	// WhyRequired means that the agent must say what the credential is for.
	WhyRequired bool
	// Params lists the parameters that a request takes.
	Params []*Param
	// Requires holds destinations. The session must already have been issued a credential for each.
	Requires Set
	// Quota is the number of credentials that the grant gives one session. Zero means no limit.
	Quota int
	// Confirm holds the approvers, one of whom must approve the request. Nil means that no approval is needed.
	Confirm Set

	// TTL is the credential's lifetime.
	TTL time.Duration
	// Login is the SSH principal, or an X.509 common name that replaces the agent's name.
	Login Template

	// Command is an SSH certificate's forced command.
	Command Template
	// Extensions lists an SSH certificate's extensions, such as permit-pty.
	Extensions []string
	// SourceAddress lists the networks from which sshd accepts an SSH certificate.
	SourceAddress []string
}

// Rationed reports whether each credential uses up a quota or an approval. A client should not fetch such a
// credential before it is needed.
func (g *Grant) Rationed() bool { return g.Quota > 0 || g.Confirm != nil }

// Digest returns a hash of all that an approver agrees to when approving a request under the grant. An approval is
// good only for a request with the same digest.
//
// The digest is a stored format. It hashes %q output, so any change to the items, their order or their nesting would
// void every approval in a deployment's database.
func (g *Grant) Digest(destination string, values Values) string {
	login, command, _ := g.fillTemplates(values)
	var pairs []string
	for _, p := range g.Params {
		pairs = append(pairs, p.Name, values.Get(p.Name).Text)
	}
	approved := [][]string{
		{destination, g.Name, g.TTL.String(), login, command},
		g.Extensions,
		g.SourceAddress,
		g.Confirm.Sorted(),
		pairs,
	}
	return ca.Fingerprint(fmt.Appendf(nil, "%q", approved))
}

func (g *Grant) allowsAddress(address netip.Addr) bool {
	return g.Where == nil || slices.ContainsFunc(g.Where, func(p netip.Prefix) bool { return p.Contains(address) })
}

// A Denial refuses requests, whatever the grants say.
type Denial struct {
	Rule

	// After holds destinations. Unless it is nil, the denial applies only once the session has been issued a credential
	// for one of them. Such a denial also works in reverse: see [Route.ReverseDenials].
	After Set
	// Tripwire means that a request which the denial refuses also ends the session.
	Tripwire bool
}

// unconditional reports whether the denial applies whatever the session has been issued.
func (d *Denial) unconditional() bool { return d.After == nil }
