package policy

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/plumbing/duration"
)

// Describe returns phrases for display: what the grant gives at a destination of that kind, and on what conditions.
func (g *Grant) Describe(kind pki.Kind) (terms []string) {
	add := func(applies bool, format string, args ...any) {
		if applies {
			terms = append(terms, fmt.Sprintf(format, args...))
		}
	}
	traits := kind.Traits()
	add(true, "lasts %s", duration.Format(g.TTL))
	add(traits.HasLogin && g.Login != nil, "as %s", g.Login)
	add(traits.HasOptions && g.Command != nil, "runs only %s", g.Command)
	add(traits.HasOptions && g.Extensions != nil, "with %s", strings.Join(g.Extensions, ", "))
	add(traits.HasOptions && g.SourceAddress != nil, "logs in only from %s", strings.Join(g.SourceAddress, ", "))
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

// DescribeReverse is [Denial.Describe] for a route that has the denial among its [Route.ReverseDenials].
func (d *Denial) DescribeReverse() []string {
	return []string{"while it holds a credential for " + cmp.Or(strings.Join(d.What.Sorted(), " or "), "anything")}
}

// Describe returns phrases for display: when the denial applies, and what it does.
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
