package engine

import (
	"context"
	"errors"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// commitUnpermitted handles a request that decide did not permit, and returns its error once that is in the ledger.
func (c *CA) commitUnpermitted(ctx context.Context, req *issueRequest, err error) error {
	if !needsRecord(err) {
		return err
	}
	caller := req.caller
	// A request for approval stores the agent's text, so charge for its size first. This record is only measured.
	if errors.Is(err, errApprovalNeeded) {
		record := c.newIssueRecord(req)
		addAllowed(&record, req.Evaluation)
		if err := c.chargeBytes(caller, &record); err != nil {
			return err
		}
	}
	if refusal, ok := errors.AsType[*policy.Refusal](err); ok && refusal.Tripwire {
		caller = caller.withReserve()
	}
	return c.commitAs(context.WithoutCancel(ctx), caller, func(t *txn) error {
		if _, err := req.decide(t.ctx, t); err != nil {
			return c.recordUnpermitted(t, req, err)
		}
		return errConflict // The request is now allowed, so start it again.
	})
}

// needsRecord is false for errors that decide nothing: an outage, and a poll of a request that still waits.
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

// recordUnpermitted writes what an error of decide calls for: a refusal, a request for approval, or a tripwire's end of
// the session. It returns the error for the agent.
func (c *CA) recordUnpermitted(t *txn, req *issueRequest, err error) error {
	if !needsRecord(err) {
		return err
	}
	record := c.newIssueRecord(req)
	if errors.Is(err, errApprovalNeeded) {
		return t.requestApproval(req, record)
	}
	refusal, byPolicy := errors.AsType[*policy.Refusal](err)
	if !byPolicy {
		record.AddDetails("approval", ca.AsError(err).Approval)
		return t.refuse(record, err)
	}
	c.addRefusal(&record, refusal)
	if !refusal.Tripwire {
		return t.refuse(record, refusal.ToAgent)
	}
	session, err := t.Session(t.ctx, req.Session.ID)
	if err != nil {
		return err
	}
	t.record(asRefusal(record, refusal.ToAgent))
	end := ledger.Record{Caller: callerCA, Rule: refusal.Rule.Name}
	end.AddDetails("cause", "tripwire")
	if err := t.endAndRevoke(session, end); err != nil {
		return err
	}
	t.keepWrites()
	return refusal.ToAgent
}
