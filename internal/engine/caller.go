package engine

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// These roles have no key and may call nothing. They appear only in the ledger.
const (
	roleWorkload policy.Role = "workload" // a pod or CI run that enrols with an OIDC token
	rolePlatform policy.Role = "platform" // the sender of a webhook to the CA's own endpoint
)

// callerCA is the caller in the records of what the CA does by itself.
const callerCA = "ca"

// A Caller is an authenticated key or OIDC identity. It is valid for one request.
type Caller struct {
	Role    policy.Role
	Name    string
	Key     string   // the fingerprint of its key, unless it came with an OIDC token
	Subject string   // the subject of its OIDC token, since many people may match one entry of the policy
	Session *Session // for an agent
	Guard   *Guard   // for a guard

	principal *policy.Principal
	approves  policy.Set // the names of the approvers that it matches; a person may be in several groups
	issuerURL string     // of its OIDC token
	from      netip.Addr
	snapshot  *snapshot // by which its request is decided
	now       time.Time // the request's one reading of the clock

	enrolled      *enrolled // for an agent or a guard
	attempt       string    // see [Caller.WithAttempt]
	mayUseReserve bool
}

// String returns the caller as the ledger names it.
func (c *Caller) String() string {
	if c.Subject != "" {
		return string(c.Role) + "/" + c.Name + "/" + c.Subject
	}
	return string(c.Role) + "/" + c.Name
}

// personIDs returns identifiers of the person behind the caller, which are used to stop self-approval.
// A key has only one role, so two keys count as one person if they were given the same name.
// Sessions store these strings, so their form never changes.
func (c *Caller) personIDs() []string {
	if c.Key == "" {
		return []string{c.issuerURL + " " + c.Subject}
	}
	return []string{c.Key, c.Name}
}

// Policy returns the policy by which the request is decided.
func (c *Caller) Policy() *policy.Policy { return c.snapshot.policy }

// PolicyVersion returns the version of the policy by which the request is decided.
func (c *Caller) PolicyVersion() int { return c.snapshot.PolicyVersion }

// Now returns the time at which the request arrived.
func (c *Caller) Now() time.Time { return c.now }

// newRecord starts a ledger record of something that the caller did.
func (c *Caller) newRecord(event ledger.Event, outcome ledger.Outcome) ledger.Record {
	r := ledger.Record{Event: event, Outcome: outcome, Caller: c.String()}
	if c.Session != nil {
		r.Agent = c.Session.Agent
		r.Session = c.Session.ID
	}
	return r
}

// requireRole starts each method that takes a [Caller], so that no front end can forget to check.
func (c *CA) requireRole(ctx context.Context, caller *Caller, method string, allowed ...policy.Role) error {
	if slices.Contains(allowed, caller.Role) {
		return nil
	}
	return c.Forbid(ctx, caller, method, allowed...)
}

// Forbid records that the caller tried a method which only other roles may call, and returns the refusal.
func (c *CA) Forbid(ctx context.Context, caller *Caller, method string, allowed ...policy.Role) error {
	r := caller.newRecord(ledger.EventCall, ledger.Refused)
	r.AddDetails("method", method)
	var names []string
	for _, role := range allowed {
		names = append(names, string(role))
	}
	return c.refuse(ctx, caller, r, ca.Errorf(ca.Forbidden, "the role %s may not call %s", caller.Role, method).
		WithHint("use the home of a caller that may (%s), with --home or MAYFLY_HOME", strings.Join(names, " or ")))
}
