package policy

import "github.com/mayfly-ca/mayfly/ca"

// A Refusal says why a policy refuses a request. The agent is told ToAgent and nothing else.
type Refusal struct {
	// ToAgent is the error for the agent.
	ToAgent *ca.Error

	// Rule is the rule that refused. It is nil if no rule applies to the request.
	Rule *Rule
	// Check is one of the Check constants, and says which part of the rule refused. It is "" if Rule is nil.
	Check string
	// Field is the name of the parameter that was refused.
	Field string
	// UnknownField replaces Field for a name that the agent made up, which is no safer to log than a value.
	UnknownField string
	// Value is the value that was proposed for the parameter.
	Value string
	// Tripwire means that the CA must end the session.
	Tripwire bool

	line   int    // This is the parameter's line in the source, or 0 to use the rule's line.
	detail string // Only an operator sees this, through [Policy.Explain].
}

// Error returns the message for the agent.
func (r *Refusal) Error() string { return r.ToAgent.Error() }

// Unwrap returns ToAgent.
func (r *Refusal) Unwrap() error { return r.ToAgent }

// These are the values of [Refusal.Check]. The ledger records them, so they never change.
const (
	CheckDenial   = "denial"   // A denial applies.
	CheckTripwire = "tripwire" // A denial applies and ends the session.
	CheckAfter    = "after"    // A denial applies, directly or in reverse, because of an earlier credential.

	CheckWhen     = "when"     // The request is outside the grant's time window.
	CheckWhere    = "where"    // The request comes from outside the grant's networks.
	CheckSize     = "size"     // The why is too long, or there are too many parameters.
	CheckWhy      = "why"      // The grant requires a why, and the request has none.
	CheckRequires = "requires" // The session has not been issued a credential that the grant requires.
	CheckQuota    = "quota"    // The session has used up the grant's quota.

	CheckUnknown      = "unknown"       // The grant has no such parameter.
	CheckMissing      = "missing"       // The request lacks a parameter.
	CheckType         = "type"          // A value is not of the parameter's type.
	CheckAssert       = "assert"        // A parameter's assertion is false.
	CheckAssertFailed = "assert-failed" // A parameter's assertion ended in an error.
	CheckBindFailed   = "bind-failed"   // A bound parameter's expression gave no valid value.
	CheckPin          = "pin"           // A value differs from the pinned value.
	CheckLogin        = "login"         // A value would make the login invalid.
	CheckCommand      = "command"       // A value would be an option of the forced command.
)
