package engine

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// holderCalls is how many calls to the key holder one job has under way.
const holderCalls = 8

// ApplyPolicy makes p the policy in force, and returns its version. Each new
// destination gets a root. Removing one drops its roots for good, so p may
// remove only those in mayRemove. With dryRun it checks and changes nothing.
func (c *CA) ApplyPolicy(ctx context.Context, caller *Caller, p *policy.Policy, mayRemove []string, dryRun bool) (int, error) {
	if err := c.requireRole(ctx, caller, "ApplyPolicy", policy.RoleOperator); err != nil {
		return 0, err
	}
	v := caller.snapshot
	if version, repeated, err := earlierResult[int](ctx, c.store, caller.attempt); err != nil || repeated {
		return version, err
	}
	if err := c.checkReplacement(ctx, v.policy, p); err != nil {
		return 0, err
	}
	held := slices.Contains(v.blocks, recoveryLock)
	if dryRun || !held && bytes.Equal(p.Source, v.policy.Source) && maps.Equal(p.Files, v.policy.Files) {
		return v.PolicyVersion, nil
	}
	removed := missingFrom(p, v.policy)
	if unconfirmed := slices.DeleteFunc(slices.Clone(removed), func(name string) bool { return slices.Contains(mayRemove, name) }); len(unconfirmed) > 0 {
		return 0, ca.Errorf(ca.RemovalUnconfirmed, "the policy would remove %s, whose roots cannot be brought back", strings.Join(unconfirmed, ", ")).
			WithHint("put the destination back in the file, or confirm its removal")
	}

	added := slices.DeleteFunc(missingFrom(v.policy, p), func(name string) bool {
		return !p.Destinations[name].Kind.Traits().HasRoot()
	})
	created := make([]*rotation.Authority, len(added))
	g, gctx := errgroup.WithContext(ctx)
	g.SetLimit(holderCalls)
	for i, name := range added {
		g.Go(func() (err error) {
			created[i], err = c.newAuthority(gctx, rotation.ForClients, name, p.Destinations[name].Kind, caller.now)
			return err
		})
	}
	if err := g.Wait(); err != nil {
		return 0, err
	}

	err := c.commitAs(ctx, caller, func(t *txn) error {
		if err := c.checkKeys(t.ctx, t, p); err != nil {
			return err
		}
		if err := checkReplicasKnow(t.ctx, t, p); err != nil {
			return err
		}
		for _, a := range created {
			if err := t.takeKey(a.In(rotation.Active)); err != nil {
				return err
			}
		}
		t.head.PolicyVersion++
		r := caller.record(ledger.EventPolicyApply, ledger.Changed)
		r.Details = map[string]string{"source": ca.Fingerprint(p.Source)}
		if len(p.Files) > 0 {
			r.AddDetails("files", ca.Fingerprint(fmt.Appendf(nil, "%q", p.Files)))
		}
		t.record(r)
		if held {
			t.head.RevocationVersion++
			if err := t.PutBlock(t.ctx, recoveryLock, false); err != nil {
				return err
			}
		}
		if err := t.removeDestinations(caller, removed); err != nil {
			return err
		}
		if err := t.removeAgents(caller, v.policy, p); err != nil {
			return err
		}
		if err := t.voidApprovals(caller, v.policy, p); err != nil {
			return err
		}
		if err := t.saveResult(caller.attempt, t.head.PolicyVersion); err != nil {
			return err
		}
		if err := t.keepJWKSCacheTimes(v, p); err != nil {
			return err
		}
		for _, a := range created {
			if err := t.putAuthority(a, caller.String(), ledger.EventRootCreate, a.In(rotation.Active)); err != nil {
				return err
			}
		}
		return t.PutPolicy(t.ctx, t.head.PolicyVersion, p.Source, p.Files)
	})
	if err != nil {
		return 0, err
	}
	// Make the new issuers now, so that they can ride out an outage that starts
	// before their first request.
	c.maintain(context.WithoutCancel(ctx), false)
	return v.PolicyVersion + 1, nil
}

// PolicyToReplace returns the policy that the caller's ApplyPolicy replaces:
// the one in force or, if this attempt has succeeded before, the one that it replaced then.
func (c *CA) PolicyToReplace(ctx context.Context, caller *Caller) (*policy.Policy, error) {
	if err := c.requireRole(ctx, caller, "PolicyToReplace", policy.RoleOperator); err != nil {
		return nil, err
	}
	version, repeated, err := earlierResult[int](ctx, c.store, caller.attempt)
	if err != nil || !repeated {
		return caller.snapshot.policy, err
	}
	before := &snapshot{Versions: Versions{PolicyVersion: version - 1}, policy: &policy.Policy{}, authorities: caller.snapshot.authorities}
	if before.PolicyVersion > 0 {
		err = storeError(c.loadPolicy(ctx, c.store, before))
	}
	return before.policy, err
}

// missingFrom returns the destinations that other has and p has not.
func missingFrom(p, other *policy.Policy) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(other.Destinations)), func(name string) bool { return p.Destinations[name] != nil })
}

// checkReplacement checks what a policy file cannot know by itself.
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
	if err := checkReplicasKnow(ctx, c.store, p); err != nil {
		return err
	}
	return c.checkKeys(ctx, c.store, p)
}

// checkKeys keeps a key to one role.
func (c *CA) checkKeys(ctx context.Context, store Reader, p *policy.Policy) error {
	for _, principal := range p.Principals {
		s, err := findEnrolled(ctx, store, principal.Key)
		if err != nil {
			return storeError(err)
		}
		if s != nil || c.operators.ByKey(principal.Key) != nil {
			return ca.Errorf(ca.BadPolicy, "the key of %s %s already belongs to an operator, a session or a guard", principal.Role, principal.Name).
				WithHint("give it a key of its own, from `mayfly keygen`")
		}
	}
	return nil
}

func (t *txn) removeDestinations(caller *Caller, destinations []string) error {
	if len(destinations) == 0 {
		return nil
	}
	// The name may come back as another kind, whose serials have another form.
	t.head.RevocationVersion++
	t.head.ResetVersion++
	for _, name := range destinations {
		if err := t.DropSerials(t.ctx, name); err != nil {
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
		if _, found := slices.BinarySearch(destinations, a.Destination); found {
			a.Removed = true
			if err := t.putAuthority(a, caller.String(), ledger.EventRootRemove, a.In(rotation.Active)); err != nil {
				return err
			}
		}
	}
	return nil
}

// removeAgents ends their sessions, which would otherwise come back with the name.
func (t *txn) removeAgents(caller *Caller, old, p *policy.Policy) error {
	for _, agent := range old.Agents.Sorted() {
		if p.Agents[agent] {
			continue
		}
		ended, err := t.EndSessions(t.ctx, agent, t.now, t.settled)
		if err != nil {
			return err
		}
		r := caller.record(ledger.EventAgentRemove, ledger.Changed)
		r.Agent, r.Details = agent, map[string]string{"sessions_ended": strconv.FormatInt(ended, 10)}
		t.record(r)
		if _, err := t.revokeCertificates(Target{ByAgent, agent}); err != nil {
			return err
		}
	}
	return nil
}
