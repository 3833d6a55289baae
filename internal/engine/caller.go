package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	roleWorkload policy.Role = "workload" // one that enrols with an issuer's token
	rolePlatform policy.Role = "platform" // the sender of a webhook to the CA's own endpoint
)

// A Caller is a key or an identity whose standing was good when its request
// arrived. It is valid for that one request.
type Caller struct {
	Role    policy.Role
	Name    string
	Key     string   // its fingerprint, unless it came with an issuer's token
	Subject string   // whom that token names, since many may share an identity
	Session *Session // for an agent
	Guard   *Guard   // for a guard

	principal *policy.Principal
	approves  policy.Set // the approvers that it is; a person may be in several groups
	issuer    string     // the URL of its token's
	from      netip.Addr
	snapshot  *snapshot
	now       time.Time // the request's one reading of the clock

	enrolled      *enrolled // for an agent or a guard
	attempt       string    // see [Caller.WithAttempt]
	mayUseReserve bool
}

func (c *Caller) String() string {
	if c.Subject != "" {
		return string(c.Role) + "/" + c.Name + "/" + c.Subject
	}
	return string(c.Role) + "/" + c.Name
}

// personIDs returns what would give the caller away in another role. As a key has
// one role, whoever holds two keys is known only by the name that both were given.
func (c *Caller) personIDs() []string {
	if c.Key == "" {
		return []string{c.issuer + " " + c.Subject}
	}
	return []string{c.Key, c.Name}
}

// Policy returns the policy that the request is judged by.
func (c *Caller) Policy() *policy.Policy { return c.snapshot.policy }

// PolicyVersion returns the version of the policy that the request is judged by.
func (c *Caller) PolicyVersion() int { return c.snapshot.PolicyVersion }

// Now returns the time at which the request arrived.
func (c *Caller) Now() time.Time { return c.now }

// record starts a ledger record of something that the caller did.
func (c *Caller) record(event ledger.Event, outcome ledger.Outcome) ledger.Record {
	r := ledger.Record{Event: event, Outcome: outcome, Caller: c.String()}
	if c.Session != nil {
		r.Agent, r.Session = c.Session.Agent, c.Session.ID
	}
	return r
}

// maxAttempts bounds how often one request is decided anew.
const maxAttempts = 8

// retry runs a request again if its commit finds that it was decided on a
// policy or a root that has since changed.
func retry(request func() error) error {
	for attempt := 1; ; attempt++ {
		if err := request(); !errors.Is(err, errConflict) || attempt == maxAttempts {
			return err
		}
	}
}

// As runs request for whoever gave the proof, and again if what it was decided on changes.
func (c *CA) As(ctx context.Context, proof Proof, request func(*Caller) error) error {
	// A request that has arrived is judged, even if its caller hangs up.
	ctx = context.WithoutCancel(ctx)
	if err := c.checkPosition(ctx, proof.Position); err != nil {
		return err
	}
	unspent := proof.Nonce != ""
	return retry(func() error {
		caller, err := c.authenticate(ctx, proof)
		if err == nil && caller.Session != nil {
			err = c.chargeCall(caller)
		}
		// Only now, so that a stranger costs no commit.
		if err == nil && unspent {
			unspent, err = false, c.commitNonce(ctx, caller, proof)
		}
		if err != nil {
			return err
		}
		return request(caller)
	})
}

func (c *CA) commitNonce(ctx context.Context, caller *Caller, proof Proof) error {
	if caller.Role == policy.RoleAgent {
		if err := c.checkDiskSpace(); err != nil {
			return err
		}
	}
	return c.commit(ctx, func(t *txn) error { return t.useNonce(proof) })
}

// useNonce fails if the proof is a bearer token that was seen before.
func (t *txn) useNonce(proof Proof) error {
	if proof.Nonce == "" {
		return nil
	}
	if !t.now.Before(proof.ExpiresAt) {
		return ca.Errorf(ca.BearerInvalid, "the bearer token has expired").WithHint("sign a new one for each call, and check the clocks")
	}
	first, err := t.UseNonce(t.ctx, proof.Key, proof.Nonce, "", proof.ExpiresAt)
	if err == nil && !first {
		return ca.Errorf(ca.BearerReplayed, "the bearer token was used before").WithHint("sign a new one, with a new jti, for each call")
	}
	return err
}

func (c *CA) authenticate(ctx context.Context, proof Proof) (*Caller, error) {
	v, err := c.current(ctx)
	// A session that is known can go by the last poll: whatever it is given, a commit checks again.
	if err == nil && c.shared && !v.knowsSession(proof.Key) {
		v, err = c.catchUp(ctx)
	}
	if err != nil {
		return nil, err
	}
	caller := &Caller{Key: proof.Key, from: proof.From, snapshot: v, now: c.now()}
	err = c.identifyCaller(ctx, caller, proof)
	// Whom a CA that is closed does not know, another replica may.
	if closed := v.checkServing(caller.Role); closed != nil {
		return nil, closed
	}
	if err != nil {
		return nil, err
	}
	return caller, nil
}

// identifyCaller fills in who the caller is.
func (c *CA) identifyCaller(ctx context.Context, caller *Caller, proof Proof) error {
	v := caller.snapshot
	if token := proof.Token; token != nil {
		principals, _, err := c.identify(v.policy, token)
		if err != nil {
			return err
		} else if principals == nil {
			return ca.Errorf(ca.UnknownCaller, "a workload's token is good only for enrolling").WithHint("give it to `mayfly enroll`, and call with that home")
		}
		// A service token of Cloudflare Access has an empty sub.
		caller.Subject, caller.issuer = fmt.Sprintf("%.255s", cmp.Or(token.Text("sub"), token.Text("common_name"))), token.URL
		caller.as(principals...)
		return nil
	}

	e := v.callers.get(proof.Key)
	if e == nil {
		if p := c.principal(v, proof.Key); p != nil {
			caller.as(p)
			return nil
		}
		var err error
		if e, err = findEnrolled(ctx, c.store, proof.Key); err != nil {
			return storeError(err)
		} else if e != nil {
			e = v.callers.put(v.RevocationVersion, proof.Key, e)
		}
	}
	if err := e.checkActive(caller.now); err != nil {
		return err
	}
	caller.enrolled, caller.Session, caller.Guard = e, e.session, e.guard
	if e.guard != nil {
		caller.Role, caller.Name = policy.RoleGuard, e.guard.Name()
		return nil
	}
	caller.Role, caller.Name = policy.RoleAgent, e.session.Agent
	return c.checkPlatformSession(e.session)
}

func (c *Caller) as(principals ...*policy.Principal) {
	p := principals[0]
	c.Role, c.Name, c.principal = p.Role, p.Name, p
	if p.Role == policy.RoleApprover {
		c.approves = policy.Set{}
		for _, p := range principals {
			c.approves[p.Name] = true
		}
	}
}

// principal returns whom the configuration or the policy gives a key, or nil.
func (c *CA) principal(v *snapshot, key string) *policy.Principal {
	return cmp.Or(c.operators.ByKey(key), v.policy.Principals.ByKey(key))
}

// requireRole starts each method that takes a [Caller], so that no front end can forget to check.
func (c *CA) requireRole(ctx context.Context, caller *Caller, method string, allowed ...policy.Role) error {
	if slices.Contains(allowed, caller.Role) {
		return nil
	}
	return c.Forbid(ctx, caller, method, allowed...)
}

// Forbid records that the caller tried a method that only other roles have, and returns the refusal.
func (c *CA) Forbid(ctx context.Context, caller *Caller, method string, others ...policy.Role) error {
	r := caller.record(ledger.EventCall, ledger.Refused)
	r.Details = map[string]string{"method": method}
	var names []string
	for _, role := range others {
		names = append(names, string(role))
	}
	return c.refuse(ctx, caller, r, ca.Errorf(ca.Forbidden, "the role %s may not call %s", caller.Role, method).
		WithHint("use the home of a caller that may (%s), with --home or MAYFLY_HOME", strings.Join(names, " or ")))
}

// A Proof is what a transport has verified about whoever calls: that they hold
// a key, or else a token of an OIDC issuer.
type Proof struct {
	Key string // its fingerprint
	// Nonce is set if the key signed a bearer token, which could be copied. It
	// is good for one call, and is remembered until the token expires.
	Nonce     string
	ExpiresAt time.Time

	Token *policy.IdentityToken

	From netip.Addr // the TCP peer, or whom a trusted proxy names
	// Position is the latest that a stream has sent the caller, if it says. The CA checks it itself.
	Position string
}
