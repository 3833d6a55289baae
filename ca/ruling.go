package ca

import (
	"net/netip"
	"slices"
	"strings"
	"time"
)

// A Question is all that a policy is asked, but the session's trail.
type Question struct {
	Session     *SessionFacts
	Destination string
	At          time.Time
	From        netip.Addr

	// The agent's own words.
	Why    string
	Params map[string]string
}

// An objection is why a policy refuses. The agent gets told, and no more.
type objection struct {
	told *Error

	rule         *Rule
	line         int    // if it is not the rule's first
	check        string // the part of the rule that refused
	field, value string // the parameter, and what was proposed for it
	stray        string // in place of field, a name that the agent made up
	detail       string // for an operator who asks
	tripwire     bool
}

func (o *objection) Error() string { return o.told.Error() }
func (o *objection) Unwrap() error { return o.told }

// A ruling is a policy's answer as far as that does not depend on the trail. The
// expressions have run by now, so none ever runs while the ledger is locked.
type ruling struct {
	*Question
	rules

	policy *Policy
	grant  *Grant     // the first that matches, or nil
	flaw   *objection // to what the agent proposed under it

	values         Values
	login, command string
}

func (p *Policy) consider(q *Question) *ruling {
	r := &ruling{Question: q, rules: p.rulesFor(q.Session.Agent, q.Destination), policy: p}
	if !r.visible() {
		return r
	}
	r.grant = r.match(q.At, q.From)
	switch g := r.grant; {
	case g == nil:
	case len(q.Why) > MaxValue || len(q.Params) > MaxParams:
		r.flaw = &objection{check: "size", told: Errorf(BadRequest, "the reason is too long, or there are too many parameters").WithHint("give at most %d bytes, and %d parameters", MaxValue, MaxParams)}
	case g.WhyRequired && strings.TrimSpace(q.Why) == "":
		r.flaw = &objection{check: "why", told: Errorf(WhyRequired, "%s takes a reason", q.Destination).WithHint("say what the credential is for, as in --why TEXT")}
	default:
		if r.values, r.flaw = g.values(q); r.flaw == nil {
			r.login, r.command, r.flaw = g.fill(r.values)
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

// needsTrail reports whether another request of the session could change the answer.
func (r *ruling) needsTrail() bool {
	g := r.grant
	return r.fences != nil || slices.ContainsFunc(r.denials, func(d *Denial) bool { return d.After != nil }) ||
		g != nil && (g.Requires != nil || g.Rationed() || slices.ContainsFunc(g.Params, func(p *Param) bool { return p.Pin }))
}

// against finishes the ruling, and returns nil if the policy allows the request.
func (r *ruling) against(trail *Trail) *objection {
	if o := r.denied(trail); o != nil {
		return o
	}
	if r.grant == nil {
		return r.ungranted()
	}
	for _, f := range r.fences {
		if held := trail.holds(f.denial.What, r.At); held.Count > 0 {
			return &objection{rule: &f.denial.Rule, check: "after", told: Errorf(OutOfOrder, "%s is closed while this session holds a credential for %s", r.Destination, held.Destination).
				WithHint("ask again after %s", held.Until.Add(time.Second).Format(time.RFC3339))}
		}
	}
	o := r.withinGrant(trail)
	if o != nil {
		o.rule = &r.grant.Rule
	}
	return o
}

// denied puts a tripwire before any other denial, so that adding one cannot disarm it.
func (r *ruling) denied(trail *Trail) (o *objection) {
	for _, d := range r.denials {
		switch earlier := trail.had(d.After); {
		case d.After != nil && earlier == "":
		case d.Tripwire:
			return &objection{rule: &d.Rule, check: "tripwire", tripwire: true, told: r.notGranted()}
		case o != nil:
		case d.After == nil || !r.visible():
			o = &objection{rule: &d.Rule, check: "denial", told: r.notGranted()}
		default:
			o = &objection{rule: &d.Rule, check: "after", told: Errorf(OutOfOrder, "%s is closed to a session that has had %s", r.Destination, earlier).WithHint("that work takes a session of its own")}
		}
	}
	return o
}

// notGranted is the one answer for denied, not granted and not there.
func (r *ruling) notGranted() *Error {
	return Errorf(NotGranted, "%s has no grant for %.63q", r.Session.Agent, r.Destination).WithHint("`mayfly destinations` lists what this session may ask for")
}

// ungranted tells an agent that has a grant for another time or place which it is.
func (r *ruling) ungranted() *objection {
	if !r.visible() {
		return &objection{told: r.notGranted()}
	}
	for _, g := range r.grants {
		if g.reachableFrom(r.From) {
			return r.outsideWindow(g)
		}
	}
	o := &objection{rule: &r.grants[0].Rule, check: "where", told: Errorf(NotGranted, "%s has no grant for %s from this address", r.Session.Agent, r.Destination).
		WithHint("ask from the network that the agent is meant to run in")}
	if !r.From.IsValid() {
		o.detail = "no address was given"
	}
	return o
}

func (r *ruling) outsideWindow(g *Grant) *objection {
	return &objection{rule: &g.Rule, check: "when", told: Errorf(NotGranted, "%s has no grant for %s at this time", r.Session.Agent, r.Destination).WithHint("ask on %s", g.When)}
}

func (r *ruling) withinGrant(trail *Trail) *objection {
	g := r.grant
	if missing := trail.lacks(g.Requires); missing != "" {
		o := &objection{check: "requires", detail: "it lacks " + missing, told: Errorf(OutOfOrder, "%s opens only after an earlier step", r.Destination).WithHint("tell whoever started the session")}
		if r.policy.rulesFor(r.Session.Agent, missing).visible() {
			o.told.Hint = "get a credential for " + missing + " first"
		}
		return o
	}
	if r.flaw != nil {
		return r.flaw
	}
	for i, p := range g.Params {
		if first, pinned := trail.Pins[p.Name]; p.Pin && pinned && first != r.values[i].Text {
			return p.object("pin", r.values[i].Text, "is pinned to the value that this session first used", "give that value, or use a new session")
		}
	}
	if g.Quota > 0 && trail.spent(g) >= g.Quota {
		return &objection{check: "quota", told: Errorf(QuotaSpent, "this session has had all %d credential(s) that its grant for %s allows", g.Quota, r.Destination).WithHint("more take a new session")}
	}
	return nil
}
