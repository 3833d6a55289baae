package engine_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func (f *fixture) routes(agent, destination string, skip int64, limit int) ([]policy.Route, error) {
	return as(f, f.operator, func(ctx context.Context, caller *engine.Caller) ([]policy.Route, error) {
		return f.Routes(ctx, caller, agent, destination, skip, limit)
	})
}

func states(routes []policy.Route) string {
	var list []string
	for _, r := range routes {
		list = append(list, r.Agent+">"+r.Destination.Name+" "+r.State())
	}
	return strings.Join(list, ", ")
}

// An access map that showed less than the CA grants would be worse than no map.
func TestTheAccessMapAgreesWithWhatIsIssued(t *testing.T) {
	t.Parallel()
	f := newFixture(t, `
destinations: {a: {kind: x509}, b: {kind: x509}, c: {kind: x509}, d: {kind: x509}, e: {kind: x509}}
agents: {bot: {}, idle: {}, intern: {}, other: {}}
grants:
  - {name: wide, who: [bot, intern], what: [a, b, c]}
  - {name: narrow, who: other, what: [a, d]}
  - {name: second, who: [bot, idle], what: e, requires: a}
denials:
  - {name: nobody, what: c}
  - {name: no-interns, who: intern}
  - {name: later, what: b, after: d}
`)
	agents := map[string]agent{}
	for _, name := range []string{"bot", "idle", "intern", "other"} {
		agents[name] = f.agent(name, 0)
	}
	Must(as(f, f.operator, func(ctx context.Context, caller *engine.Caller) ([]engine.RevocationResult, error) {
		return f.Revoke(ctx, caller, engine.Target{By: engine.ByDestination, Name: "d"})
	}))(t)
	all := Must(f.routes("", "", 0, 100))(t)
	Equal(t, "routes", states(all),
		"bot>a granted, bot>b granted, bot>c denied, bot>e granted, idle>c denied, idle>e unreachable, "+
			"intern>a denied, intern>b denied, intern>c denied, other>a granted, other>c denied, other>d revoked")
	Equal(t, "the reverse denial of the last route", fmt.Sprint(all[len(all)-1].ReverseDenials[0].DescribeReverse()),
		"[while it holds a credential for b]")
	Equal(t, "a denial of everything, once it is asked about", states(Must(f.routes("intern", "d", 0, 100))(t)),
		"intern>d denied")
	for name, a := range agents {
		for _, destination := range []string{"a", "b", "c", "d", "e"} {
			shown := states(Must(f.routes(name, destination, 0, 100))(t))
			if err := f.try(a, destination); (err == nil) != strings.HasSuffix(shown, " granted") {
				t.Errorf("%s at %s: the map shows %q, and the CA's error is %v", name, destination, shown, err)
			}
		}
	}
	Equal(t, "a page", states(Must(f.routes("", "", 3, 2))(t)), states(all[3:5]))
	_, err := f.routes("bott", "", 0, 100)
	FailsWith(t, err, ca.NotFound, "bot")
	_, err = f.routes("", "f", 0, 100)
	FailsWith(t, err, ca.NotFound)
}
