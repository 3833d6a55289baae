package engine

import (
	"cmp"
	"context"
	"errors"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// recordDenial returns err once the refusal is durable.
func (c *CA) recordDenial(ctx context.Context, pr *issueRequest, err error) error {
	if !needsRecord(err) {
		return err
	}
	caller := pr.caller
	// Of refusals, only a request for approval puts the agent's text in the ledger.
	if errors.Is(err, errApprovalNeeded) {
		record := c.newIssueRecord(pr)
		addAllowed(&record, pr.Evaluation)
		if err := c.chargeBytes(caller, &record); err != nil {
			return err
		}
	}
	if o, ok := errors.AsType[*policy.Refusal](err); ok && o.Tripwire {
		caller = caller.withReserve()
	}
	return c.commitAs(context.WithoutCancel(ctx), caller, func(t *txn) error {
		if _, err := pr.decide(t.ctx, t); err != nil {
			return c.recordRefusal(t, pr, err)
		}
		return errConflict
	})
}

// needsRecord leaves out what decides nothing: an outage, and a look at a request that still waits.
func needsRecord(err error) bool {
	switch ca.ReasonOf(err) {
	case ca.Conflict, ca.StoreUnavailable, ca.StoreBehind, ca.DiskFull:
		return false
	case ca.ApprovalPending:
		return errors.Is(err, errApprovalNeeded)
	default:
		return true
	}
}

func (c *CA) recordRefusal(t *txn, pr *issueRequest, err error) error {
	record := c.newIssueRecord(pr)
	if errors.Is(err, errApprovalNeeded) {
		return c.requestApproval(t, pr, record)
	} else if !needsRecord(err) {
		return err
	}
	o, _ := errors.AsType[*policy.Refusal](err)
	if o == nil {
		record.AddDetails("approval", ca.AsError(err).Approval)
		return t.refuse(record, err)
	}
	c.addRefusal(&record, o)
	err = t.refuse(record, o.ToAgent)
	if o.Tripwire {
		s, failure := t.Session(t.ctx, pr.Session.ID)
		if failure != nil {
			return failure
		}
		return cmp.Or(t.endAndRevoke(s, ledger.Record{Caller: callerCA, Rule: o.Rule.Name, Details: map[string]string{"cause": "tripwire"}}), err)
	}
	return err
}
