package policy

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

// A Input is all that a policy is asked, but the session's trail.
type Input struct {
	Session     *Session
	Destination string
	At          time.Time
	From        netip.Addr

	// The agent's own words.
	Why    string
	Params map[string]string
}

// An Refusal is why a policy refuses. The agent gets told, and no more.
type Refusal struct {
	ToAgent *ca.Error

	Rule         *Rule
	line         int    // if it is not the rule's first
	Check        string // the part of the rule that refused
	Field, Value string // the parameter, and what was proposed for it
	UnknownField string // in place of field, a name that the agent made up
	detail       string // for an operator who asks
	Tripwire     bool
}

func (o *Refusal) Error() string { return o.ToAgent.Error() }
func (o *Refusal) Unwrap() error { return o.ToAgent }

// A Evaluation is a policy's answer as far as that does not depend on the trail. The
// expressions have run by now, so none ever runs while the ledger is locked.
type Evaluation struct {
	*Input
	rules

	Policy  *Policy
	Grant   *Grant   // the first that matches, or nil
	Invalid *Refusal // to what the agent proposed under it

	Values         Values
	Login, Command string
}

func (p *Policy) Evaluate(q *Input) *Evaluation {
	r := &Evaluation{Input: q, rules: p.rulesFor(q.Session.Agent, q.Destination), Policy: p}
	if !r.visible() {
		return r
	}
	r.Grant = r.match(q.At, q.From)
	switch g := r.Grant; {
	case g == nil:
	case len(q.Why) > MaxValue || len(q.Params) > MaxParams:
		r.Invalid = &Refusal{Check: "size", ToAgent: ca.Errorf(ca.BadRequest, "the reason is too long, or there are too many parameters").WithHint("give at most %d bytes, and %d parameters", MaxValue, MaxParams)}
	case g.WhyRequired && strings.TrimSpace(q.Why) == "":
		r.Invalid = &Refusal{Check: "why", ToAgent: ca.Errorf(ca.WhyRequired, "%s takes a reason", q.Destination).WithHint("say what the credential is for")}
	default:
		if r.Values, r.Invalid = g.values(q); r.Invalid == nil {
			r.Login, r.Command, r.Invalid = g.fill(r.Values)
		}
	}
	return r
}

func (r rules) match(at time.Time, from netip.Addr) *Grant {
	for _, g := range r.grants {
		if g.reachableFrom(from) && g.When.open(at) {
			return g
		}
	}
	return nil
}

// NeedsTrail reports whether another request of the session could change the answer.
func (r *Evaluation) NeedsTrail() bool {
	g := r.Grant
	return r.reverseDenials != nil || slices.ContainsFunc(r.denials, func(d *Denial) bool { return d.After != nil }) ||
		g != nil && (g.Requires != nil || g.Rationed() || slices.ContainsFunc(g.Params, func(p *Param) bool { return p.Pin }))
}

// CheckTrail finishes the ruling, and returns nil if the policy allows the request.
func (r *Evaluation) CheckTrail(trail *Trail) *Refusal {
	if o := r.denied(trail); o != nil {
		return o
	}
	if r.Grant == nil {
		return r.ungranted()
	}
	for _, f := range r.reverseDenials {
		if held := trail.holds(f.denial.What, r.At); held.Count > 0 {
			return &Refusal{Rule: &f.denial.Rule, Check: "after", ToAgent: ca.Errorf(ca.OutOfOrder, "%s is closed while this session holds a credential for %s", r.Destination, held.Destination).
				WithHint("ask again after %s", held.Until.Add(time.Second).Format(time.RFC3339))}
		}
	}
	o := r.withinGrant(trail)
	if o != nil {
		o.Rule = &r.Grant.Rule
	}
	return o
}

// denied puts a tripwire before any other denial, so that adding one cannot disarm it.
func (r *Evaluation) denied(trail *Trail) (o *Refusal) {
	for _, d := range r.denials {
		switch earlier := trail.had(d.After); {
		case d.After != nil && earlier == "":
		case d.Tripwire:
			return &Refusal{Rule: &d.Rule, Check: "tripwire", Tripwire: true, ToAgent: r.notGranted()}
		case o != nil:
		case d.After == nil || !r.visible():
			o = &Refusal{Rule: &d.Rule, Check: "denial", ToAgent: r.notGranted()}
		default:
			o = &Refusal{Rule: &d.Rule, Check: "after", ToAgent: ca.Errorf(ca.OutOfOrder, "%s is closed to a session that has had %s", r.Destination, earlier).WithHint("that work takes a session of its own")}
		}
	}
	return o
}

// notGranted is the one answer for denied, not granted and not there.
func (r *Evaluation) notGranted() *ca.Error {
	return ca.Errorf(ca.NotGranted, "%s has no grant for %.63q", r.Session.Agent, r.Destination).WithHint("`mayfly destinations` lists what this session may ask for")
}

// ungranted tells an agent that has a grant for another time or place which it is.
func (r *Evaluation) ungranted() *Refusal {
	if !r.visible() {
		return &Refusal{ToAgent: r.notGranted()}
	}
	for _, g := range r.grants {
		if g.reachableFrom(r.From) {
			return r.OutsideWindow(g)
		}
	}
	o := &Refusal{Rule: &r.grants[0].Rule, Check: "where", ToAgent: ca.Errorf(ca.NotGranted, "%s has no grant for %s from this address", r.Session.Agent, r.Destination).
		WithHint("ask from the network that the agent is meant to run in")}
	if !r.From.IsValid() {
		o.detail = "no address was given"
	}
	return o
}

func (r *Evaluation) OutsideWindow(g *Grant) *Refusal {
	return &Refusal{Rule: &g.Rule, Check: "when", ToAgent: ca.Errorf(ca.NotGranted, "%s has no grant for %s at this time", r.Session.Agent, r.Destination).WithHint("ask on %s", g.When)}
}

func (r *Evaluation) withinGrant(trail *Trail) *Refusal {
	g := r.Grant
	if missing := trail.lacks(g.Requires); missing != "" {
		o := &Refusal{Check: "requires", detail: "it lacks " + missing, ToAgent: ca.Errorf(ca.OutOfOrder, "%s opens only after an earlier step", r.Destination).WithHint("tell whoever started the session")}
		if r.Policy.rulesFor(r.Session.Agent, missing).visible() {
			o.ToAgent.Hint = "get a credential for " + missing + " first"
		}
		return o
	}
	if r.Invalid != nil {
		return r.Invalid
	}
	for i, p := range g.Params {
		if first, pinned := trail.Pins[p.Name]; p.Pin && pinned && first != r.Values[i].Text {
			return p.refuse("pin", r.Values[i].Text, "is pinned to the value that this session first used", "give that value, or use a new session")
		}
	}
	if g.Quota > 0 && trail.countFor(g) >= g.Quota {
		return &Refusal{Check: "quota", ToAgent: ca.Errorf(ca.QuotaSpent, "this session has had all %d credential(s) that its grant for %s allows", g.Quota, r.Destination).WithHint("more take a new session")}
	}
	return nil
}

func (r *Evaluation) Digest() string { return r.Grant.Digest(r.Destination, r.Values) }
