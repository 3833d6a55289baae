package engine

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
)

// A Proof is what a transport has verified about a caller: that it holds a key, or that it has an OIDC token.
type Proof struct {
	Key string // the key's fingerprint
	// Nonce is set if the key signed a bearer token. Such a token could be copied, so it is good for one call,
	// and the CA remembers its nonce until ExpiresAt.
	Nonce     string
	ExpiresAt time.Time

	Token *policy.IdentityToken

	From netip.Addr // the TCP peer, or the client that a trusted proxy names
	// Position is the last ledger position that a stream sent to the caller, if any; see position.go.
	Position string
}

// As authenticates a caller and runs its request. It runs the request again if the policy or a root changes meanwhile.
func (c *CA) As(ctx context.Context, proof Proof, request func(*Caller) error) error {
	// Authentication finishes even if the caller hangs up. The request keeps its own context.
	ctx = context.WithoutCancel(ctx)
	if err := c.checkPosition(ctx, proof.Position); err != nil {
		return err
	}
	nonceUnused := proof.Nonce != ""
	return retryOnConflict(func() error {
		caller, err := c.authenticate(ctx, proof)
		if err != nil {
			return err
		}
		if caller.Session != nil {
			if err := c.chargeCall(caller); err != nil {
				return err
			}
		}
		// The nonce is stored only after authentication, so that a stranger costs no commit.
		if nonceUnused {
			nonceUnused = false
			if err := c.checkDiskSpace(); err != nil && caller.Role == policy.RoleAgent {
				return err
			}
			if err := c.useNonce(ctx, proof); err != nil {
				return err
			}
		}
		return request(caller)
	})
}

// useNonce fails if the proof is a bearer token that was seen before.
// It has a commit of its own, so that the token stays used even if the request then fails.
func (c *CA) useNonce(ctx context.Context, proof Proof) error {
	if proof.Nonce == "" {
		return nil
	}
	return c.commit(ctx, func(t *txn) error {
		if !t.now.Before(proof.ExpiresAt) {
			return ca.Errorf(ca.BearerInvalid, "the bearer token has expired").
				WithHint("sign a new one for each call, and check the clocks")
		}
		first, err := t.claimNonce(proof.Key, proof.Nonce, "", proof.ExpiresAt)
		if err != nil {
			return err
		}
		if !first {
			return ca.Errorf(ca.BearerReplayed, "the bearer token was used before").
				WithHint("sign a new one, with a new jti, for each call")
		}
		return nil
	})
}

func (c *CA) authenticate(ctx context.Context, proof Proof) (*Caller, error) {
	snap, err := c.current(ctx)
	if err != nil {
		return nil, err
	}
	// A cached session can use a snapshot as old as the last poll, because the commit checks it again.
	if c.shared && !snap.knowsSession(proof.Key) {
		if snap, err = c.catchUp(ctx); err != nil {
			return nil, err
		}
	}
	caller := &Caller{Key: proof.Key, from: proof.From, snapshot: snap, now: c.now()}
	if proof.Token != nil {
		err = c.identifyByToken(caller, proof.Token)
	} else {
		err = c.identifyByKey(ctx, caller)
	}
	// This comes before "unknown caller", since a replica that can read the policy may know the caller.
	if notServing := snap.checkServing(caller.Role); notServing != nil {
		return nil, notServing
	}
	if err != nil {
		return nil, err
	}
	return caller, nil
}

// identifyByKey fills in whose key the caller has.
func (c *CA) identifyByKey(ctx context.Context, caller *Caller) error {
	snap := caller.snapshot
	e := snap.callers.get(caller.Key)
	if e == nil {
		if p := c.principal(snap, caller.Key); p != nil {
			caller.setPrincipals(p)
			return nil
		}
		var err error
		if e, err = findEnrolled(ctx, c.store, caller.Key); err != nil {
			return storeError(err)
		}
		if e != nil {
			e = snap.callers.put(snap.RevocationVersion, caller.Key, e)
		}
	}
	if err := e.checkActive(caller.now); err != nil {
		return err
	}
	caller.enrolled = e
	if e.guard != nil {
		caller.Role = policy.RoleGuard
		caller.Name = e.guard.Name()
		caller.Guard = e.guard
		return nil
	}
	caller.Role = policy.RoleAgent
	caller.Name = e.session.Agent
	caller.Session = e.session
	return c.checkPlatformSession(e.session)
}

// identifyByToken fills in whose OIDC token the caller has.
func (c *CA) identifyByToken(caller *Caller, token *policy.IdentityToken) error {
	principals, _, err := c.matchToken(caller.snapshot.policy, token)
	if err != nil {
		return err
	}
	if principals == nil {
		return ca.Errorf(ca.UnknownCaller, "a workload's token is good only for enrolling").
			WithHint("give it to `mayfly enroll`, and call with that home")
	}
	// A service token of Cloudflare Access has an empty sub.
	caller.Subject = fmt.Sprintf("%.255s", cmp.Or(token.Text("sub"), token.Text("common_name")))
	caller.issuerURL = token.URL
	caller.setPrincipals(principals...)
	return nil
}

// setPrincipals takes one principal, or several approvers.
func (c *Caller) setPrincipals(principals ...*policy.Principal) {
	c.principal = principals[0]
	c.Role = c.principal.Role
	c.Name = c.principal.Name
	if c.Role == policy.RoleApprover {
		c.approves = policy.Set{}
		for _, p := range principals {
			c.approves[p.Name] = true
		}
	}
}

// principal returns the operator, control plane or approver that has the key, or nil.
func (c *CA) principal(snap *snapshot, key string) *policy.Principal {
	return cmp.Or(c.operators.ByKey(key), snap.policy.Principals.ByKey(key))
}

// matchToken returns the principal or the workload whose claims an OIDC token matches. A token has one role, as a key
// has, so that a rule which is too wide cannot make an agent an operator. Only approvers can match several at once.
func (c *CA) matchToken(
	rules *policy.Policy, token *policy.IdentityToken,
) (principals []*policy.Principal, workload *policy.Workload, _ error) {
	var matched []string // a description of each role that the token would have
	var unverified error // why a rule does not count although its claims match
	for _, p := range slices.Concat(c.operators, rules.Principals) {
		if !p.Identity.Matches(token) {
			continue
		}
		if err := token.CheckEmail(p.Identity.ClaimNames()); err != nil {
			unverified = err
			continue
		}
		anotherApprover := principals != nil && p.Role == policy.RoleApprover && principals[0].Role == p.Role
		principals = append(principals, p)
		if !anotherApprover {
			matched = append(matched, string(p.Role)+" "+p.Name)
		}
	}
	for _, w := range rules.Workloads {
		if !w.Matches(token) {
			continue
		}
		claims := slices.Concat(w.ClaimNames(), w.Instance, slices.Collect(maps.Values(w.Anchors)))
		if err := token.CheckEmail(claims); err != nil {
			unverified = err
			continue
		}
		if workload == nil || workload.Agent != w.Agent {
			workload = w
			matched = append(matched, "a workload of "+w.Agent)
		}
	}
	switch {
	case len(matched) == 1:
		return principals, workload, nil
	case len(matched) > 1:
		return nil, nil, ca.Errorf(ca.UnknownCaller, "the token stands for both %s and %s", matched[0], matched[1]).
			WithHint("have an operator tell them apart, by a further claim or by an issuer entry with another audience")
	case unverified != nil:
		return nil, nil, unverified
	default:
		const problem = "the token of issuer %s is valid, but its claims match no operator, control plane, " +
			"approver or workload"
		return nil, nil, ca.Errorf(ca.UnknownCaller, problem, token.Issuer).
			WithHint("have an operator compare them with `claims` in the policy or in mayfly.yaml")
	}
}
