package engine

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// holderCalls is how many calls to the key holder one job may have under way.
const holderCalls = 8

// ApplyPolicy makes p the policy in force, and returns its version. Each new destination gets a root.
// Removing a destination drops its roots for good, so p may remove only those in mayRemove.
// With dryRun it only checks the policy.
func (c *CA) ApplyPolicy(
	ctx context.Context, caller *Caller, p *policy.Policy, mayRemove []string, dryRun bool,
) (int, error) {
	if err := c.requireRole(ctx, caller, "ApplyPolicy", policy.RoleOperator); err != nil {
		return 0, err
	}
	version, repeated, err := earlierResult[int](ctx, c.store, caller.attempt)
	if err != nil {
		return 0, err
	}
	if repeated {
		return version, nil
	}
	snap := caller.snapshot
	if err := c.checkReplacement(ctx, snap.policy, p); err != nil {
		return 0, err
	}
	unchanged := bytes.Equal(p.Source, snap.policy.Source) && maps.Equal(p.Files, snap.policy.Files)
	if dryRun || unchanged && !snap.blocks.has(recoveryLock) {
		return snap.PolicyVersion, nil
	}
	if err := checkRemovals(snap.policy, p, mayRemove); err != nil {
		return 0, err
	}
	created, err := c.newAuthorities(ctx, snap.policy, p, caller.now)
	if err != nil {
		return 0, err
	}
	version, err = commitValue(ctx, c, caller, func(t *txn) (int, error) {
		if err := c.checkUsable(t.ctx, t, p); err != nil {
			return 0, err
		}
		if err := t.replacePolicy(caller, p, created); err != nil {
			return 0, err
		}
		return t.head.PolicyVersion, t.saveResult(caller.attempt, t.head.PolicyVersion)
	})
	if err != nil {
		return 0, err
	}
	// Make the new intermediates now, so that they can outlast an outage which starts before their first request.
	c.maintain(context.WithoutCancel(ctx), false)
	return version, nil
}

// PolicyToReplace returns the policy that the caller's ApplyPolicy replaces. That is the policy in force or,
// if this attempt has succeeded before, the policy that it replaced then.
func (c *CA) PolicyToReplace(ctx context.Context, caller *Caller) (*policy.Policy, error) {
	if err := c.requireRole(ctx, caller, "PolicyToReplace", policy.RoleOperator); err != nil {
		return nil, err
	}
	version, repeated, err := earlierResult[int](ctx, c.store, caller.attempt)
	if err != nil {
		return nil, err
	}
	if !repeated {
		return caller.snapshot.policy, nil
	}
	before := &snapshot{
		Versions:    Versions{PolicyVersion: version - 1},
		policy:      &policy.Policy{},
		authorities: caller.snapshot.authorities,
	}
	if before.PolicyVersion > 0 {
		err = storeError(c.loadPolicy(ctx, c.store, before))
	}
	return before.policy, err
}

// onlyIn returns, in order, the destinations that p has and other lacks.
func onlyIn(p, other *policy.Policy) []string {
	inOther := func(name string) bool { return other.Destinations[name] != nil }
	return slices.DeleteFunc(slices.Sorted(maps.Keys(p.Destinations)), inOther)
}

func checkRemovals(old, p *policy.Policy, mayRemove []string) error {
	unconfirmed := slices.DeleteFunc(onlyIn(old, p), func(name string) bool { return slices.Contains(mayRemove, name) })
	if len(unconfirmed) == 0 {
		return nil
	}
	const problem = "the policy would remove %s, whose roots cannot be brought back"
	return ca.Errorf(ca.RemovalUnconfirmed, problem, strings.Join(unconfirmed, ", ")).
		WithHint("put the destination back in the file, or confirm its removal")
}

// checkReplacement makes the checks that need more than the new policy's own file.
func (c *CA) checkReplacement(ctx context.Context, old, p *policy.Policy) error {
	for name, d := range p.Destinations {
		if _, err := d.Kind.Profile(); err != nil {
			return err
		}
		if was := old.Destinations[name]; was != nil && was.Kind != d.Kind {
			return ca.Errorf(ca.BadPolicy, "destination %s is of kind %s, and a kind never changes", name, was.Kind).
				WithHint("give the %s destination another name", d.Kind)
		}
	}
	return c.checkUsable(ctx, c.store, p)
}

// checkUsable fails if a replica could not read the policy, or if the policy would give a key a second role.
func (c *CA) checkUsable(ctx context.Context, store Reader, p *policy.Policy) error {
	if err := checkReplicasKnow(ctx, store, p); err != nil {
		return err
	}
	for _, principal := range p.Principals {
		e, err := findEnrolled(ctx, store, principal.Key)
		if err != nil {
			return storeError(err)
		}
		if e != nil || c.operators.ByKey(principal.Key) != nil {
			const problem = "the key of %s %s already belongs to an operator, a session or a guard"
			return ca.Errorf(ca.BadPolicy, problem, principal.Role, principal.Name).
				WithHint("give it a key of its own, from `mayfly keygen`")
		}
	}
	return nil
}

// newAuthorities makes the roots of the destinations that p adds. It holds no lock, and stores no authority.
func (c *CA) newAuthorities(ctx context.Context, old, p *policy.Policy, now time.Time) ([]*rotation.Authority, error) {
	needsNoRoot := func(name string) bool { return !p.Destinations[name].Kind.Traits().HasRoot() }
	added := slices.DeleteFunc(onlyIn(p, old), needsNoRoot)
	created := make([]*rotation.Authority, len(added))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(holderCalls)
	for i, name := range added {
		g.Go(func() (err error) {
			created[i], err = c.newAuthority(ctx, rotation.ForClients, name, p.Destinations[name].Kind, now)
			return err
		})
	}
	return created, g.Wait()
}

// replacePolicy stores p, and makes every other change that follows from it.
func (t *txn) replacePolicy(caller *Caller, p *policy.Policy, created []*rotation.Authority) error {
	old := caller.snapshot.policy
	if err := t.putPolicy(p); err != nil {
		return err
	}
	r := caller.newRecord(ledger.EventPolicyApply, ledger.Changed)
	r.AddDetails("source", ca.Fingerprint(p.Source))
	if len(p.Files) > 0 {
		r.AddDetails("files", ca.Fingerprint(fmt.Appendf(nil, "%q", p.Files)))
	}
	t.record(r)
	if caller.snapshot.blocks.has(recoveryLock) {
		if err := t.putBlock(recoveryLock, false); err != nil {
			return err
		}
	}
	if err := t.removeDestinations(caller, onlyIn(old, p)); err != nil {
		return err
	}
	if err := t.removeAgents(caller, old, p); err != nil {
		return err
	}
	if err := t.voidApprovals(caller, old, p); err != nil {
		return err
	}
	if err := t.keepJWKSCacheTimes(caller.snapshot, p); err != nil {
		return err
	}
	for _, a := range created {
		if err := t.createAuthority(a, caller.String()); err != nil {
			return err
		}
	}
	return nil
}

// removeDestinations removes their guards, serials and roots. The names must be in order.
func (t *txn) removeDestinations(caller *Caller, destinations []string) error {
	if len(destinations) == 0 {
		return nil
	}
	for _, name := range destinations {
		if err := t.dropSerials(name); err != nil {
			return err
		}
		guards, err := t.Guards(t.ctx, name)
		if err != nil {
			return err
		}
		for _, g := range guards {
			if err := t.removeGuard(g, caller.String()); err != nil {
				return err
			}
		}
	}
	all, err := t.Authorities(t.ctx)
	if err != nil {
		return err
	}
	for _, a := range all {
		if _, found := slices.BinarySearch(destinations, a.Destination); !found {
			continue
		}
		a.Removed = true
		if err := t.saveAuthority(a, caller.String(), ledger.EventRootRemove, a.In(rotation.Active)); err != nil {
			return err
		}
	}
	return nil
}

// removeAgents ends the sessions of the agents that p lacks. They would otherwise work again if the name came back.
func (t *txn) removeAgents(caller *Caller, old, p *policy.Policy) error {
	for _, agent := range old.Agents.Sorted() {
		if p.Agents[agent] {
			continue
		}
		ended, err := t.write().EndSessions(t.ctx, agent, t.now, t.settled)
		if err != nil {
			return err
		}
		r := caller.newRecord(ledger.EventAgentRemove, ledger.Changed)
		r.Agent = agent
		r.AddDetails("sessions_ended", strconv.FormatInt(ended, 10))
		t.record(r)
		if _, err := t.revokeCertificates(Target{ByAgent, agent}); err != nil {
			return err
		}
	}
	return nil
}
