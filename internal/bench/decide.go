package main

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

const (
	plainTerms = `when: {days: [mon, tue, wed, thu, fri], hours: "08:00-20:00", zone: Europe/Madrid}, ` +
		`where: 10.0.0.0/8, why: required, how: {quota: 3}`
	celTerms = plainTerms +
		`, params: {customer: {bind: session.anchors.customer}, order: {pin: true}, amount: {type: int, ` +
		`assert: "value > 0 && value <= int(session.anchors.cap)"}}`
	decisions = 200_000
)

// measureDecisions times the policy alone, with a grant for each pair of an agent and a destination.
func measureDecisions(t TB) {
	fmt.Println("\n| Decision | 9 grants, µs | 10,000 grants, µs | Ratio |\n|---|--:|--:|--:|")
	for _, c := range [][2]string{
		{"when, where, why, a quota and an `after`", plainTerms},
		{"the same with `bind`, `pin` and `assert`", celTerms},
	} {
		runs, times := []func() float64{decider(t, 3, c[1]), decider(t, 100, c[1])}, make([][]float64, 2)
		for range *rounds {
			for i, run := range runs {
				times[i] = append(times[i], run())
			}
		}
		few, many := median(times[0]), median(times[1])
		fmt.Printf("| %s | %.2f | %.2f | %.2f |\n", c[0], few, many, many/few)
		name, limit := "A decision", 5.0
		if c[1] == celTerms {
			name, limit = "A decision with CEL", 15
		}
		atMost(name, few, limit, " µs")
		atMost(name+", 10,000 grants to 9", many/few, 1.5, "x")
	}
}

// decider returns a function that evaluates requests for random pairs, and returns the microseconds per request.
func decider(t TB, names int, terms string) func() float64 {
	var (
		destinations, agents, grants strings.Builder
		sessions                     []*policy.Session
		asked                        []string
	)
	for i := range names {
		fmt.Fprintf(&destinations, "  d%d: {kind: jwt, audience: a}\n", i)
		fmt.Fprintf(&agents, "  a%d:\n", i)
		for j := range names {
			fmt.Fprintf(&grants, "  - {name: g%d-%d, who: a%[1]d, what: d%[2]d, %s}\n", i, j, terms)
		}
		sessions = append(sessions, &policy.Session{
			Agent: fmt.Sprint("a", i), Anchors: map[string]string{"customer": "acme", "cap": "5000"},
		})
		asked = append(asked, fmt.Sprint("d", i))
	}
	p := Must(policyfile.Stored(fmt.Appendf(nil,
		"destinations:\n  db: {kind: x509}\n%sagents:\n%sgrants:\n%sdenials: [{name: d, after: db}]", &destinations,
		&agents, &grants), nil))(t)
	s := &policy.Scenario{
		Input: policy.Input{
			At: time.Date(2027, 1, 29, 12, 0, 0, 0, time.UTC), From: netip.MustParseAddr("10.1.2.3"), Why: "an invoice",
		},
	}
	if terms == celTerms {
		s.Params = map[string]string{"order": "A-1", "amount": "1200"}
	}
	trail := &policy.Trail{
		Entries: []policy.TrailEntry{{Destination: "d0", Rule: "g0-0", Count: 1}},
		Pins:    map[string]string{"order": "A-1"},
	}
	return func() float64 {
		began := time.Now()
		for range decisions {
			s.Session = sessions[rand.IntN(names)]  //nolint:gosec // No secret.
			s.Destination = asked[rand.IntN(names)] //nolint:gosec // No secret.
			if e, err := p.Explain(s, trail); err != nil || e.Verdict != policy.Granted {
				t.Fatalf("%+v, %v", e, err)
			}
		}
		return time.Since(began).Seconds() * 1e6 / decisions
	}
}
