package policy

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

// An Input is a request for a credential, as a policy sees it. The session's trail is given separately.
type Input struct {
	// Session is the session that asks.
	Session *Session
	// Destination is the name that the agent asks for. The policy may have no such destination.
	Destination string
	// At is the time of the request.
	At time.Time
	// From is the address from which the request came.
	From netip.Addr

	// Why is the agent's own statement of what the credential is for.
	Why string
	// Params holds the values that the agent proposes, by name.
	Params map[string]string
}

// An Evaluation is the part of a policy's answer that does not depend on the session's trail. It allows nothing by
// itself: call [Evaluation.Decide] for the decision. All expressions have run by the time an Evaluation exists,
// so that no expression ever runs while the ledger is locked.
type Evaluation struct {
	*Input
	rules

	// Policy is the policy that was evaluated.
	Policy *Policy
	// Grant is the first grant that matches, or nil.
	Grant *Grant
	// Invalid, unless nil, says why Grant refuses the request's why or parameters.
	Invalid *Refusal

	// Values holds the values of the grant's parameters.
	Values Values
	// Login is the grant's login, with the values filled in.
	Login string
	// Command is the grant's forced command, with the values filled in.
	Command string
}

// Evaluate is the first step of a decision. It chooses the grant, and checks the request's why and parameters.
func (p *Policy) Evaluate(in *Input) *Evaluation {
	e := &Evaluation{Input: in, rules: p.rulesFor(in.Session.Agent, in.Destination), Policy: p}
	if !e.visible() {
		return e
	}
	e.Grant = e.match(in.At, in.From)
	if e.Grant != nil {
		e.Invalid = e.applyGrant()
	}
	return e
}

// applyGrant checks what the agent sent, and sets Values, Login and Command.
func (e *Evaluation) applyGrant() (refusal *Refusal) {
	if len(e.Why) > MaxValue || len(e.Params) > MaxParams {
		err := ca.Errorf(ca.BadRequest, "the reason is too long, or there are too many parameters").
			WithHint("give at most %d bytes, and %d parameters", MaxValue, MaxParams)
		return &Refusal{Check: CheckSize, ToAgent: err}
	}
	if e.Grant.WhyRequired && strings.TrimSpace(e.Why) == "" {
		err := ca.Errorf(ca.WhyRequired, "%s takes a reason", e.Destination).WithHint("say what the credential is for")
		return &Refusal{Check: CheckWhy, ToAgent: err}
	}
	e.Values, refusal = e.Grant.resolveParams(e.Input)
	if refusal != nil {
		return refusal
	}
	e.Login, e.Command, refusal = e.Grant.fillTemplates(e.Values)
	return refusal
}

// NeedsTrail reports whether the session's other requests could change the decision.
func (e *Evaluation) NeedsTrail() bool {
	if e.reverseDenials != nil || slices.ContainsFunc(e.denials, func(d *Denial) bool { return !d.unconditional() }) {
		return true
	}
	g := e.Grant
	if g == nil {
		return false
	}
	return g.Requires != nil || g.Rationed() || slices.ContainsFunc(g.Params, func(p *Param) bool { return p.Pin })
}

// Decide is the second step of a decision. It returns nil if the policy allows the request, given what the session
// has been issued so far. If the grant has [Grant.Confirm], the caller must still obtain an approval.
func (e *Evaluation) Decide(trail *Trail) *Refusal {
	if refusal := e.checkDenials(trail); refusal != nil {
		return refusal
	}
	if e.Grant == nil {
		return e.noMatchingGrant()
	}
	if refusal := e.checkReverseDenials(trail); refusal != nil {
		return refusal
	}
	refusal := e.checkGrant(trail)
	if refusal != nil {
		refusal.Rule = &e.Grant.Rule
	}
	return refusal
}

// checkDenials returns the refusal of the first denial that applies. A tripwire wins over any other denial, so that
// adding a denial cannot disarm a tripwire.
func (e *Evaluation) checkDenials(trail *Trail) (first *Refusal) {
	for _, d := range e.denials {
		earlier := trail.firstIssued(d.After)
		if !d.unconditional() && earlier == "" {
			continue
		}
		if d.Tripwire {
			return &Refusal{Rule: &d.Rule, Check: CheckTripwire, Tripwire: true, ToAgent: e.notGranted()}
		}
		if first != nil {
			continue
		}
		if d.unconditional() || !e.visible() {
			first = &Refusal{Rule: &d.Rule, Check: CheckDenial, ToAgent: e.notGranted()}
			continue
		}
		err := ca.Errorf(ca.OutOfOrder, "%s is closed to a session that has had %s", e.Destination, earlier).
			WithHint("use a separate session for this destination")
		first = &Refusal{Rule: &d.Rule, Check: CheckAfter, ToAgent: err}
	}
	return first
}

func (e *Evaluation) checkReverseDenials(trail *Trail) *Refusal {
	for _, reverse := range e.reverseDenials {
		held := trail.longestHeld(reverse.denial.What, e.At)
		if held.Count > 0 {
			err := ca.Errorf(ca.OutOfOrder,
				"%s is closed while this session holds a credential for %s", e.Destination, held.Destination).
				WithHint("ask again after %s", held.Until.Add(time.Second).Format(time.RFC3339))
			return &Refusal{Rule: &reverse.denial.Rule, Check: CheckAfter, ToAgent: err}
		}
	}
	return nil
}

// checkGrant checks the conditions of the grant that matched. The quota is checked last, so a refusal for the quota
// means that every other condition is met. The CA relies on that when it answers a retry.
func (e *Evaluation) checkGrant(trail *Trail) *Refusal {
	g := e.Grant
	if missing := trail.firstMissing(g.Requires); missing != "" {
		hint := "tell whoever started the session"
		if e.Policy.rulesFor(e.Session.Agent, missing).visible() {
			hint = "get a credential for " + missing + " first"
		}
		err := ca.Errorf(ca.OutOfOrder, "%s opens only after an earlier step", e.Destination).WithHint("%s", hint)
		return &Refusal{Check: CheckRequires, detail: "it lacks " + missing, ToAgent: err}
	}
	if e.Invalid != nil {
		return e.Invalid
	}
	for i, p := range g.Params {
		if first, pinned := trail.Pins[p.Name]; p.Pin && pinned && first != e.Values[i].Text {
			return p.refuse(CheckPin, e.Values[i].Text, "is pinned to the value that this session first used",
				"give that value, or use a new session")
		}
	}
	if g.Quota > 0 && trail.countFor(g) >= g.Quota {
		err := ca.Errorf(ca.QuotaSpent,
			"this session has had all %d credential(s) that its grant for %s allows", g.Quota, e.Destination).
			WithHint("to get more, start a new session")
		return &Refusal{Check: CheckQuota, ToAgent: err}
	}
	return nil
}

// notGranted is the error for a destination that is denied, is not granted or does not exist. The three read the same,
// so that an agent cannot learn the names of destinations.
func (e *Evaluation) notGranted() *ca.Error {
	return ca.Errorf(ca.NotGranted, "%s has no grant for %.63q", e.Session.Agent, e.Destination).
		WithHint("`mayfly destinations` lists what this session may ask for")
}

// noMatchingGrant returns the refusal for a request that no grant matches. If the agent has a grant for another time
// or network, the refusal says so.
func (e *Evaluation) noMatchingGrant() *Refusal {
	if !e.visible() {
		return &Refusal{ToAgent: e.notGranted()}
	}
	for _, g := range e.grants {
		if g.allowsAddress(e.From) {
			return e.OutsideWindow(g)
		}
	}
	err := ca.Errorf(ca.NotGranted, "%s has no grant for %s from this address", e.Session.Agent, e.Destination).
		WithHint("ask from the network that the agent is meant to run in")
	refusal := &Refusal{Rule: &e.grants[0].Rule, Check: CheckWhere, ToAgent: err}
	if !e.From.IsValid() {
		refusal.detail = "no address was given"
	}
	return refusal
}

// OutsideWindow returns the refusal for a request that is outside the time window of g.
func (e *Evaluation) OutsideWindow(g *Grant) *Refusal {
	err := ca.Errorf(ca.NotGranted, "%s has no grant for %s at this time", e.Session.Agent, e.Destination).
		WithHint("ask on %s", g.When)
	return &Refusal{Rule: &g.Rule, Check: CheckWhen, ToAgent: err}
}

// Digest returns the [Grant.Digest] of the request, which a grant must have matched.
func (e *Evaluation) Digest() string { return e.Grant.Digest(e.Destination, e.Values) }
