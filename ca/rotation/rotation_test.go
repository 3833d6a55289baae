package rotation_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

var now = time.Date(2027, 1, 31, 12, 0, 0, 0, time.UTC)

// authority returns an X.509 authority for clients, with a generation in each of the states, numbered from 1.
func authority(states string) *rotation.Authority {
	a := &rotation.Authority{Purpose: rotation.ForClients, Destination: "db", Kind: pki.X509}
	for i, state := range strings.Fields(states) {
		a.Generations = append(a.Generations, rotation.Generation{Number: i + 1, State: rotation.State(state)})
	}
	return a
}

func statesOf(a *rotation.Authority) string {
	var states []string
	for _, g := range a.Generations {
		states = append(states, string(g.State))
	}
	return strings.Join(states, " ")
}

func TestTake(t *testing.T) {
	for _, c := range []struct {
		before    string
		step      rotation.Step
		after     string
		returned  int
		automatic bool // An automatic rotation is still automatic after the step.
	}{
		{"active", rotation.Stage, "active staged", 2, true},
		{"active staged", rotation.Activate, "retiring active", 2, true},
		{"retiring active", rotation.Retire, "retired active", 1, false},
		{"active staged", rotation.Rollback, "active retired", 2, false},
		{"retiring active", rotation.Rollback, "active retiring", 1, false},
		{"active retiring", rotation.Retire, "active retired", 2, true},
		{"active", rotation.Compromise, "retired active", 2, false},
		{"active staged", rotation.Compromise, "retired retired active", 3, false},
		{"retiring active", rotation.Compromise, "retired retired active", 3, false},
	} {
		t.Run(c.before+", "+string(c.step), func(t *testing.T) {
			a := authority(c.before)
			a.Automatic = true
			g := Must(a.Take(c.step, &rotation.Generation{Number: len(a.Generations) + 1}, now))(t)
			Equal(t, "the states", statesOf(a), c.after)
			Equal(t, "the generation returned", g.Number, c.returned)
			Equal(t, "its Since", g.Since, now)
			Equal(t, "Automatic", a.Automatic, c.automatic)
		})
	}
}

func TestAStepOutOfOrderChangesNothing(t *testing.T) {
	for _, c := range []struct {
		states string
		step   rotation.Step
		hint   string
	}{
		{"active", rotation.Activate, "start one with `mayfly rotate db`"},
		{"active", rotation.Retire, "start one with `mayfly rotate db`"},
		{"retired active", rotation.Rollback, "start one with `mayfly rotate db`"},
		{"active staged", rotation.Stage, "`mayfly rotate db activate`"},
		{"active staged", rotation.Retire, "`mayfly rotate db activate`"},
		{"retiring active", rotation.Stage, "`mayfly rotate db retire`"},
		{"retiring active", rotation.Activate, "`mayfly rotate db retire`"},
	} {
		t.Run(c.states+", "+string(c.step), func(t *testing.T) {
			a := authority(c.states)
			_, err := a.Take(c.step, &rotation.Generation{}, now)
			FailsWith(t, err, ca.BadStep, c.hint)
			Equal(t, "the authority", fmt.Sprint(*a), fmt.Sprint(*authority(c.states)))
		})
	}
}

func TestWait(t *testing.T) {
	past, future := now.Add(-time.Hour), now.Add(time.Hour)
	staged := func(kind pki.Kind, purpose rotation.Purpose, knownAt time.Time) *rotation.Authority {
		a := authority("active staged")
		a.Kind = kind
		a.Purpose = purpose
		a.Generations[1].KnownAt = knownAt
		return a
	}
	retiring := func(purpose rotation.Purpose, since, lastExpiry time.Time) *rotation.Authority {
		a := authority("retiring active")
		a.Purpose = purpose
		a.Generations[0].Since = since
		a.Generations[0].LastExpiry = lastExpiry
		return a
	}
	confirmed := rotation.GuardReport{Name: "a", Enrolled: true, Roots: []int{1, 2}}
	someBehind := []rotation.GuardReport{
		confirmed,
		{Name: "b", Enrolled: true, Roots: []int{1}},
		{Name: "c", Enrolled: true, Problem: "nginx is down"},
		{Name: "d"},
	}
	for _, c := range []struct {
		name      string
		authority *rotation.Authority
		verifiers rotation.Verifiers
		want      *rotation.Wait // Its Why is a part of the expected text.
	}{
		{name: "no rotation", authority: authority("retired active")},
		{
			name:      "no guard",
			authority: authority("active staged"),
			want:      &rotation.Wait{Why: "no guard can confirm", ForOperator: true},
		},
		{
			name:      "guards that are behind",
			authority: authority("active staged"),
			verifiers: rotation.Verifiers{Guards: someBehind},
			want: &rotation.Wait{
				Why:    "generation 2 is not confirmed by guard b, c (nginx is down), d (it has not enrolled)",
				Guards: []string{"b", "c", "d"},
			},
		},
		{
			name:      "every guard has confirmed",
			authority: authority("active staged"),
			verifiers: rotation.Verifiers{Guards: []rotation.GuardReport{confirmed}},
		},
		{
			name:      "a cached JWKS",
			authority: staged(pki.JWT, rotation.ForClients, future),
			verifiers: rotation.Verifiers{FetchKeys: true},
			want:      &rotation.Wait{Why: "may have cached", Until: future},
		},
		{
			name:      "every cache has expired",
			authority: staged(pki.JWT, rotation.ForClients, past),
			verifiers: rotation.Verifiers{FetchKeys: true},
		},
		{
			name:      "a JWKS that may be cached or copied",
			authority: staged(pki.JWT, rotation.ForClients, future),
			want:      &rotation.Wait{Why: "may have cached", Until: future, ForOperator: true},
		},
		{
			name:      "a copied JWKS",
			authority: staged(pki.JWT, rotation.ForClients, past),
			want:      &rotation.Wait{Why: "may hold a copy", ForOperator: true},
		},
		{
			name:      "a host root that agents lack",
			authority: staged(pki.SSH, rotation.ForHosts, future),
			want:      &rotation.Wait{Why: "without the new root", Until: future},
		},
		{name: "a host root that agents have", authority: staged(pki.SSH, rotation.ForHosts, past)},
		{name: "activating the CA's own root", authority: staged(pki.X509, rotation.ForCA, future)},
		{
			name:      "retiring the CA's own root",
			authority: retiring(rotation.ForCA, now, past),
			want:      &rotation.Wait{Why: "new pin", Until: now.Add(protocol.MaxSessionTTL), ForOperator: true},
		},
		{
			name:      "a credential in its last second",
			authority: retiring(rotation.ForClients, past, now),
			want:      &rotation.Wait{Why: "credentials of generation 1 are valid", Until: now.Add(time.Second)},
		},
		{name: "every credential has expired", authority: retiring(rotation.ForClients, past, past)},
		{name: "a root that signed nothing", authority: authority("retiring active")},
	} {
		t.Run(c.name, func(t *testing.T) {
			got := c.authority.Wait(c.verifiers, now)
			if got == nil || c.want == nil {
				Equal(t, "the wait", got, c.want)
				return
			}
			Contains(t, got.Why, c.want.Why)
			Equal(t, "Guards", fmt.Sprint(got.Guards), fmt.Sprint(c.want.Guards))
			Equal(t, "Until", got.Until, c.want.Until)
			Equal(t, "ForOperator", got.ForOperator, c.want.ForOperator)
		})
	}
}
