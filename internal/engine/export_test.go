package engine

import (
	"context"

	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// Maintain runs one round of maintenance, as Run does every few seconds.
func (c *CA) Maintain(ctx context.Context) *Health { return c.maintain(ctx, false) }

// Advance takes the rotation steps that are due, as Run does several times a second.
func (c *CA) Advance(ctx context.Context) error { return c.advance(ctx) }

// Sweep asks the platform about an environment's sessions once, as Run does every few minutes.
func (c *CA) Sweep(ctx context.Context, environment string) error { return c.sweep(ctx, environment) }

// CachedKeys returns how many enrolled keys the CA has in memory.
func (c *CA) CachedKeys() int {
	callers := c.snapshot.Load().callers
	callers.mu.RLock()
	defer callers.mu.RUnlock()
	return len(callers.byKey)
}

// An Ending is how a change of [CA.BlockInOneBatch] goes on after it has started its record.
type Ending string

// The endings. Each is also the name of the agent that the change is about.
const (
	Succeeds       Ending = "succeeds"
	FailsEarly     Ending = "fails-early"
	FailsLate      Ending = "fails-late"
	RefusesLate    Ending = "refuses-late"
	KeepsAndFails  Ending = "keeps-and-fails"
	LeavesNoRecord Ending = "leaves-no-record"
	SucceedsLastly Ending = "succeeds-lastly"
)

// BlockInOneBatch commits a change for each ending, which blocks an agent, and returns the changes' errors.
func (c *CA) BlockInOneBatch(failure error, endings ...Ending) ([]error, error) {
	var changes []*change
	for _, ending := range endings {
		changes = append(changes, &change{apply: func(t *txn) error {
			r := ledger.Record{Event: ledger.EventRevoke, Outcome: ledger.Changed, Agent: string(ending)}
			if ending != LeavesNoRecord {
				t.record(r)
			}
			if ending == FailsEarly {
				return failure
			}
			if err := t.putBlock(Target{ByAgent, r.Agent}, true); err != nil {
				return err
			}
			switch ending {
			case FailsLate:
				return failure
			case RefusesLate:
				return t.refuse(r, failure)
			case KeepsAndFails:
				t.keepWrites()
				return failure
			default:
				return nil
			}
		}})
	}
	err := c.commitBatch(changes)
	var errs []error
	for _, ch := range changes {
		errs = append(errs, ch.err)
	}
	return errs, err
}
