package policy

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

// A Verdict is a policy's answer in one word.
type Verdict string

// These are the verdicts.
const (
	Granted       Verdict = "granted"
	NeedsApproval Verdict = "confirm" // The request is granted if an approver agrees.
	Refused       Verdict = "refused"
)

// ExampleSession is the id to give a session that exists only in a [Scenario].
const ExampleSession = "example"

// A Scenario is an imagined request, with an imagined history of its session.
type Scenario struct {
	Input

	// Issued lists destinations. For each, the session's trail gains a credential that has expired.
	Issued []string
	// Holding lists destinations. For each, the session's trail gains a credential that is still valid.
	Holding []string
	// Pins, unless it is empty, replaces the trail's pinned values.
	Pins map[string]string
}

// An Explanation is a decision with the details that the agent would not be told.
type Explanation struct {
	// Verdict is the decision.
	Verdict Verdict
	// Rule names the rule that decided. It is "" if no rule applies to the request.
	Rule string
	// Line is the line, in the policy's source, of that rule or of the parameter that was refused.
	Line int
	// Skipped lists the earlier grants that did not match, because they are for another time or network.
	Skipped []*Grant
	// TimeMatters means that one of the grants that were tried has a time window.
	TimeMatters bool
	// PlaceMatters means that one of the grants that were tried is limited to some networks.
	PlaceMatters bool

	// ToAgent is the error that a refused agent would get. It and the next four fields are set only for a refusal.
	ToAgent *ca.Error
	// Check is as in [Refusal].
	Check string
	// Detail says more about the refusal, for an operator.
	Detail string
	// Tripwire means that the request would end the session.
	Tripwire bool
	// Redacted holds the refused values as the ledger would record them. The CA sets it, as that takes the CA's key.
	Redacted map[string]string

	// Values holds the parameters' values. It and the next four fields are set only if the request is not refused.
	Values Values
	// Login is the grant's login, with the values filled in.
	Login string
	// Command is the grant's forced command, with the values filled in.
	Command string
	// Approvers lists those who could approve the request, if it needs approval.
	Approvers []string
	// TTL is the credential's lifetime, cut short if the grant's time window closes first.
	TTL time.Duration

	// Evaluation is the result of [Policy.Evaluate].
	Evaluation *Evaluation
	// Refusal is the result of [Evaluation.Decide].
	Refusal *Refusal
}

// Explain says what the policy would answer, using the code that answers real requests.
// The scenario's history is added to trail, which may be nil.
func (p *Policy) Explain(s *Scenario, trail *Trail) (*Explanation, error) {
	if !p.Agents[s.Session.Agent] {
		return nil, NotInPolicy("agent", s.Session.Agent, p.Agents.Sorted())
	}
	trail, err := p.addScenario(s, *cmp.Or(trail, &Trail{}))
	if err != nil {
		return nil, err
	}
	e := &Explanation{Evaluation: p.Evaluate(&s.Input)}
	e.noteGrantsTried()
	if refusal := e.Evaluation.Decide(trail); refusal != nil {
		e.noteRefusal(refusal)
	} else {
		e.noteGrant()
	}
	return e, nil
}

func (e *Explanation) noteGrantsTried() {
	if !e.Evaluation.visible() {
		return
	}
	for _, g := range e.Evaluation.grants {
		e.PlaceMatters = e.PlaceMatters || g.Where != nil
		e.TimeMatters = e.TimeMatters || g.When != nil
		if g == e.Evaluation.Grant {
			return
		}
		e.Skipped = append(e.Skipped, g)
	}
}

func (e *Explanation) noteRefusal(refusal *Refusal) {
	e.Verdict = Refused
	e.Refusal = refusal
	e.ToAgent = refusal.ToAgent
	e.Check = refusal.Check
	e.Detail = refusal.detail
	e.Tripwire = refusal.Tripwire
	if refusal.Rule != nil {
		e.Rule = refusal.Rule.Name
		e.Line = cmp.Or(refusal.line, refusal.Rule.Line)
	} else if name := e.Evaluation.Destination; e.Evaluation.Policy.Destinations[name] == nil {
		e.Detail = fmt.Sprintf("the policy has no destination %.63q", name)
	}
}

func (e *Explanation) noteGrant() {
	g, now := e.Evaluation.Grant, e.Evaluation.At
	e.Verdict = Granted
	e.Rule = g.Name
	e.Line = g.Line
	e.Values = e.Evaluation.Values
	e.Login = e.Evaluation.Login
	e.Command = e.Evaluation.Command
	e.TTL = g.When.Closes(now, now.Add(g.TTL)).Sub(now)
	if g.Confirm != nil {
		e.Verdict = NeedsApproval
		e.Approvers = g.Confirm.Sorted()
	}
}

// addScenario returns the trail with the scenario's history added. Each imagined credential counts against the grant
// that would give it at the scenario's time.
func (p *Policy) addScenario(s *Scenario, trail Trail) (*Trail, error) {
	for i, name := range slices.Concat(s.Issued, s.Holding) {
		if _, err := p.Destination(name); err != nil {
			return nil, err
		}
		entry := TrailEntry{Destination: name, Count: 1}
		if g := p.rulesFor(s.Session.Agent, name).match(s.At, s.From); g != nil {
			entry.Rule = g.Name
		}
		if i >= len(s.Issued) {
			entry.Until = s.At.UTC().Add(DefaultTTL)
		}
		trail.Entries = append(trail.Entries, entry)
	}
	if len(s.Pins) > 0 {
		trail.Pins = s.Pins
	}
	return &trail, nil
}
