package policy

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

// A Verdict is a policy's answer in a word.
type Verdict string

// The verdicts.
const (
	Granted       Verdict = "granted"
	NeedsApproval Verdict = "confirm" // granted if an approver agrees
	Refused       Verdict = "refused"
)

// ExampleSession is the id of a session that a scenario makes up.
const ExampleSession = "example"

// A Scenario is a request that nobody has made.
type Scenario struct {
	Input

	// Issued and Holding add to the session's trail: a credential for each
	// destination that has expired by now, and one for each that has not.
	Issued, Holding []string
	Pins            map[string]string
}

// An Explanation is a decision with all that the agent would not be told.
type Explanation struct {
	Verdict Verdict
	Rule    string // that decided; "" if none is about the request
	Line    int
	Skipped []*Grant // earlier ones, which are for another time or place
	// These mean that a grant which was looked at has a time window, or networks.
	TimeMatters, PlaceMatters bool

	// For a refusal.
	ToAgent  *ca.Error
	Check    string
	Detail   string
	Tripwire bool
	Redacted map[string]string // as the ledger would have it; only the CA has the key

	// Otherwise.
	Values         Values
	Login, Command string
	Approvers      []string
	TTL            time.Duration

	Evaluation *Evaluation
	Refusal    *Refusal
}

// Explain says what the policy would answer, by the code that answers real
// requests. The scenario adds to trail, which may be nil.
func (p *Policy) Explain(s *Scenario, trail *Trail) (*Explanation, error) {
	if !p.Agents[s.Session.Agent] {
		return nil, NotInPolicy("agent", s.Session.Agent, p.Agents.Sorted())
	}
	trail, err := p.addScenario(s, *cmp.Or(trail, &Trail{}))
	if err != nil {
		return nil, err
	}
	r := p.Evaluate(&s.Input)
	e := &Explanation{Evaluation: r}
	for _, g := range r.grants {
		e.PlaceMatters = e.PlaceMatters || r.visible() && g.Where != nil
		e.TimeMatters = e.TimeMatters || r.visible() && g.When != nil
		if g == r.Grant || !r.visible() {
			break
		}
		e.Skipped = append(e.Skipped, g)
	}
	if o := r.CheckTrail(trail); o != nil {
		e.Verdict, e.ToAgent, e.Check, e.Detail, e.Tripwire, e.Refusal = Refused, o.ToAgent, o.Check, o.detail, o.Tripwire, o
		if o.Rule != nil {
			e.Rule, e.Line = o.Rule.Name, cmp.Or(o.line, o.Rule.Line)
		} else if p.Destinations[s.Destination] == nil {
			e.Detail = fmt.Sprintf("the policy has no destination %.63q", s.Destination)
		}
		return e, nil
	}
	g := r.Grant
	e.Verdict, e.Rule, e.Line, e.Values, e.Login, e.Command = Granted, g.Name, g.Line, r.Values, r.Login, r.Command
	e.TTL = g.When.Closes(s.At, s.At.Add(g.TTL)).Sub(s.At)
	if g.Confirm != nil {
		e.Verdict, e.Approvers = NeedsApproval, g.Confirm.Sorted()
	}
	return e, nil
}

// addScenario counts each credential against the grant that would give it now.
func (p *Policy) addScenario(s *Scenario, trail Trail) (*Trail, error) {
	for i, name := range slices.Concat(s.Issued, s.Holding) {
		if _, err := p.Destination(name); err != nil {
			return nil, err
		}
		u := TrailEntry{Destination: name, Count: 1}
		if g := p.rulesFor(s.Session.Agent, name).match(s.At, s.From); g != nil {
			u.Rule = g.Name
		}
		if i >= len(s.Issued) {
			u.Until = s.At.UTC().Add(DefaultTTL)
		}
		trail.Entries = append(trail.Entries, u)
	}
	if len(s.Pins) > 0 {
		trail.Pins = s.Pins
	}
	return &trail, nil
}
