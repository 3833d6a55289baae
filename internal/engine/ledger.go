package engine

import (
	"context"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca/policy"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

type ledgerSearcher interface {
	// Records returns the records that match: newest first, unless f.After is set.
	Records(ctx context.Context, f ledger.RecordFilter) ([]ledger.Record, error)
	// Tallies counts the records of f's agent, session and destination between each edge and the next.
	Tallies(ctx context.Context, f ledger.RecordFilter, edges []time.Time) ([]ledger.Tally, error)
	// Certificate returns the record in which a certificate was made.
	Certificate(ctx context.Context, serial string) (*ledger.Record, error)
	// Refusals takes a session's Seq. It returns the latest refusal of each sort, newest first, and the count of all.
	Refusals(ctx context.Context, session int64) (latest []ledger.Record, total int, err error)
}

// PageBytes is the size at which a page of a list ends, however few entries it has.
const PageBytes = 4 << 20

// LastSeq returns the seq of the ledger's last record.
func (c *CA) LastSeq(ctx context.Context, caller *Caller) (int64, error) {
	if err := c.requireRole(ctx, caller, "LastSeq", policy.RoleOperator); err != nil {
		return 0, err
	}
	head, err := c.store.Head(ctx)
	return head.Seq, storeError(err)
}

// Records reads the ledger.
func (c *CA) Records(ctx context.Context, caller *Caller, f ledger.RecordFilter) ([]ledger.Record, error) {
	if err := c.requireRole(ctx, caller, "Records", policy.RoleOperator); err != nil {
		return nil, err
	}
	f.Outcome = ledger.Outcome(strings.ToLower(string(f.Outcome)))
	switch f.Outcome {
	case "", ledger.Issued, ledger.Refused, ledger.Verified, ledger.Changed:
	default:
		return nil, ca.Errorf(ca.BadRequest, "%.40q is not an outcome", f.Outcome).
			WithHint("use issued, refused, verified or changed")
	}
	if f.Serial != "" {
		var err error
		if f.Serial, err = protocol.ParseSerial(f.Serial); err != nil {
			return nil, err
		}
	}
	records, err := c.store.Records(ctx, f)
	return records, storeError(err)
}

// These bound one call of Tallies.
const (
	maxSpans = 200
	maxStep  = 366 * 24 * time.Hour
)

// Tallies counts the records of f's agent, session and destination in spans of one step each, from f.Since on.
func (c *CA) Tallies(
	ctx context.Context, caller *Caller, f ledger.RecordFilter, step time.Duration, spans int,
) ([]ledger.Tally, error) {
	if err := c.requireRole(ctx, caller, "Tallies", policy.RoleOperator); err != nil {
		return nil, err
	}
	if f.Since.IsZero() || step < time.Second || step > maxStep || spans < 1 || spans > maxSpans {
		return nil, ca.Errorf(ca.BadRequest, "the start, the step or the number of spans is out of range").
			WithHint("give a start, a step from 1 second to 366 days, and 1 to %d spans", maxSpans)
	}
	edges := make([]time.Time, spans+1)
	for i := range edges {
		edges[i] = f.Since.Add(time.Duration(i) * step)
	}
	tallies, err := c.store.Tallies(ctx, f, edges)
	return tallies, storeError(err)
}

// KeptFrom returns the time of the oldest record if earlier ones were pruned, and otherwise the zero time.
func (c *CA) KeptFrom(ctx context.Context, caller *Caller) (time.Time, error) {
	if err := c.requireRole(ctx, caller, "KeptFrom", policy.RoleOperator); err != nil {
		return time.Time{}, err
	}
	head := c.latest.Load()
	if head.Pruned == 0 {
		return time.Time{}, nil
	}
	oldest, err := c.store.Records(ctx, ledger.RecordFilter{After: head.Pruned, Limit: 1})
	if len(oldest) == 0 {
		return head.Time, storeError(err)
	}
	return oldest[0].Time, nil
}
