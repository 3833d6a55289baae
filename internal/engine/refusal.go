package engine

import (
	"cmp"
	"context"
	"errors"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// turnDown returns err once the refusal is durable.
func (c *CA) turnDown(ctx context.Context, pr *proposal, err error) error {
	if !worthARecord(err) {
		return err
	}
	caller := pr.caller
	// Of refusals, only a request for approval puts the agent's text in the ledger.
	if errors.Is(err, errUnasked) {
		record := c.recordOf(pr)
		noteAllowed(&record, pr.Evaluation)
		if err := c.chargeBytes(caller, &record); err != nil {
			return err
		}
	}
	if o, ok := errors.AsType[*policy.Refusal](err); ok && o.Tripwire {
		caller = caller.withReserve()
	}
	return c.commitAs(context.WithoutCancel(ctx), caller, func(t *tx) error {
		if _, err := pr.decide(t.ctx, t); err != nil {
			return c.recordRefusal(t, pr, err)
		}
		return errConflict
	})
}

// worthARecord leaves out what decides nothing: an outage, and a look at a request that still waits.
func worthARecord(err error) bool {
	switch ca.ReasonOf(err) {
	case ca.Conflict, ca.StoreUnavailable, ca.StoreBehind, ca.DiskFull:
		return false
	case ca.ApprovalPending:
		return errors.Is(err, errUnasked)
	default:
		return true
	}
}

func (c *CA) recordRefusal(t *tx, pr *proposal, err error) error {
	record := c.recordOf(pr)
	if errors.Is(err, errUnasked) {
		return c.askApproval(t, pr, record)
	} else if !worthARecord(err) {
		return err
	}
	o, _ := errors.AsType[*policy.Refusal](err)
	if o == nil {
		record.Note("approval", ca.AsError(err).Approval)
		return t.refuse(record, err)
	}
	c.noteObjection(&record, o)
	err = t.refuse(record, o.Told)
	if o.Tripwire {
		s, failure := t.Session(t.ctx, pr.Session.ID)
		if failure != nil {
			return failure
		}
		return cmp.Or(t.endAndRevoke(s, ledger.Record{Caller: callerCA, Rule: o.Rule.Name, Details: map[string]string{"cause": "tripwire"}}), err)
	}
	return err
}
