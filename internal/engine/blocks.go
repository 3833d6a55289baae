package engine

import (
	"context"
	"slices"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// A block stops all issuing for an agent or a destination, until an operator lifts it.
// The store keeps two more rows among the blocks, which stop issuing for everyone. They never leave this package.
var (
	// recoveryLock is set by a recovery that may have lost the policy in force, and lifted by the next policy.
	// The policy that the store has may name a key or a grant that was since taken away.
	recoveryLock = Target{By: "recovery", Name: "everything"}
	// restoreLock is set when a guard or a broker shows that the store has lost records. Only [Recover] lifts it.
	restoreLock = Target{By: "recovery", Name: "restored"}
)

// A blockList is all the blocks, with the two locks.
type blockList []Target

func (list blockList) has(target Target) bool { return slices.Contains(list, target) }

// blocked returns the blocked agents and destinations.
func (list blockList) blocked() []Target {
	return slices.DeleteFunc(slices.Clone(list), func(t Target) bool { return !t.By.canBeBlocked() })
}

// check fails if the agent or the destination, which may be "", can have no credential.
func (list blockList) check(agent, destination string) error {
	for _, target := range list {
		switch target {
		case restoreLock:
			return errRestoreLock()
		case recoveryLock:
			return errRecoveryLock()
		case Target{ByAgent, agent}, Target{ByDestination, destination}:
			return ca.Errorf(ca.Revoked, "%s is blocked, because an operator revoked it", target).
				WithHint("only an operator can lift that, with `mayfly revoke --%s --lift`", target)
		}
	}
	return nil
}

func errRecoveryLock() *ca.Error {
	return ca.Errorf(ca.NoPolicy, "the policy in force was lost with a restore, so no session starts").
		WithHint("an operator must run `mayfly policy apply FILE`")
}

func errRestoreLock() *ca.Error {
	return ca.Errorf(ca.StoreBehind, "a guard or a broker has seen records that this database lacks: "+
		"it was restored, and revocations may be lost").
		WithHint("an operator must restore a newer backup, or stop every server and run `mayfly recover`")
}

// Blocks returns the agents and destinations that are blocked.
func (c *Caller) Blocks() []Target { return c.snapshot.blocks.blocked() }

// Lift lets a blocked agent or destination have new credentials.
func (c *CA) Lift(ctx context.Context, caller *Caller, target Target) error {
	if err := c.requireRole(ctx, caller, "Lift", policy.RoleOperator); err != nil {
		return err
	}
	r := caller.newRecord(ledger.EventLift, ledger.Changed)
	switch target.By {
	case ByAgent:
		r.Agent = target.Name
	case ByDestination:
		r.Destination = target.Name
	default:
		return ca.Errorf(ca.BadRequest, "only the block on an agent or a destination can be lifted").
			WithHint("start a new session, or get a new certificate")
	}
	return c.changeOnce(ctx, caller, func(t *txn) error {
		blocks, err := t.Blocks(t.ctx)
		if err != nil {
			return err
		}
		if !slices.Contains(blocks, target) {
			return ca.Errorf(ca.NotFound, "%s %.63q is not blocked", target.By, target.Name).
				WithHint("`mayfly status` lists what is blocked")
		}
		t.record(r)
		return t.putBlock(target, false)
	})
}
