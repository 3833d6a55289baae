package engine

import (
	"cmp"
	"context"
	"io"
	"strconv"
	"time"

	"github.com/mayfly-ca/mayfly/ca/policy"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// Export writes the records after a seq, or all that are kept, with what proves
// them. If known is the size of an earlier checkpoint, it also proves that they
// extend that. A ledger that was changed is written as far as it goes.
// While the ledger's key cannot be used, the export ends at the last checkpoint.
func (c *CA) Export(ctx context.Context, caller *Caller, w io.Writer, after, known int64) error {
	if err := c.requireRole(ctx, caller, "Export", policy.RoleOperator); err != nil {
		return err
	}
	c.checkpointMu.Lock()
	last, damage := c.checkpoint(ctx)
	s := c.signing.Load() // It has the key that signed last.
	c.checkpointMu.Unlock()
	withoutKey := keyUnusable(damage) && s.exportKey != nil
	if last == nil || damage != nil && ca.ReasonOf(damage) != ca.LedgerBroken && !withoutKey {
		return damage
	}
	head, err := c.store.Head(ctx)
	if err != nil {
		return storeError(err)
	}
	switch {
	case withoutKey && last.Size < after && after <= head.Seq:
		return damage
	case after < 0 || after > last.Size:
		return ca.Errorf(ca.BadRequest, "the ledger ends at record %d", last.Size).WithHint("start after an earlier one")
	case after == 0:
		after = head.Pruned
	case after < head.Pruned:
		return ca.Errorf(ca.BadRequest, "the records up to %d were pruned", head.Pruned).WithHint("start after that one")
	}
	export := ledger.Export{Keys: s.public, Sign: c.ledgerSigner(ctx, s.CheckpointKey), After: after, Last: *last, Known: known}
	if withoutKey {
		export.ExportKey, export.Omitted = s.exportKey, head.Seq-last.Size
		damage = nil
	}
	out, err := ledger.NewWriter(w, c.store.Tree(ctx), export)
	if keyUnusable(err) && s.exportKey != nil {
		// No new checkpoint was needed, so the manifest was the first to find the outage.
		export.ExportKey = s.exportKey
		out, err = ledger.NewWriter(w, c.store.Tree(ctx), export)
	}
	if err != nil {
		return broken(err)
	}
	for after < last.Size {
		if after, err = c.exportPage(ctx, out, after, last.Size); err != nil {
			break
		}
	}
	return cmp.Or(out.Flush(), err, damage)
}

func keyUnusable(err error) bool {
	return ca.ReasonOf(err) == ca.KeysUnavailable || ca.ReasonOf(err) == ca.RootUnsafe
}

// exportPage returns the seq that it got to. No read is open while a slow client is waited for.
func (c *CA) exportPage(ctx context.Context, out *ledger.Writer, after, through int64) (int64, error) {
	entries, damage := c.store.Entries(ctx, after, through)
	if head, err := c.store.Head(ctx); err != nil {
		return 0, storeError(err)
	} else if head.Pruned > after {
		return 0, ca.Errorf(ca.Conflict, "the ledger was pruned while it was being read").WithHint("try again")
	}
	if len(entries) > 0 {
		through = entries[len(entries)-1].Seq
	} else if damage != nil {
		return 0, storeError(damage)
	}
	checkpoints, err := c.store.Checkpoints(ctx, after, through)
	if err != nil {
		return 0, storeError(err)
	}
	return through, cmp.Or(out.Write(entries, checkpoints), storeError(damage))
}

// Prune removes records that an export holds, given the seq after which that
// starts and the checkpoint at which it ends, and returns up to which they are
// now gone. It keeps those from a time on, unless that is zero. The tree stays whole.
func (c *CA) Prune(ctx context.Context, caller *Caller, after int64, checkpoint string, keepFrom time.Time) (int64, error) {
	if err := c.requireRole(ctx, caller, "Prune", policy.RoleOperator); err != nil {
		return 0, err
	}
	if _, err := c.currentCheckpoint(ctx); err != nil {
		return 0, err
	}
	exported, err := c.signing.Load().public.Open(checkpoint)
	if err != nil {
		return 0, ca.Errorf(ca.BadRequest, "the export is not of this CA's ledger").WithHint("give the file that `mayfly audit export` wrote here")
	}
	if _, err := ledger.Extend(c.store.Tree(ctx), exported.Size, exported); err != nil {
		return 0, broken(err)
	}
	through := exported.Size
	if !keepFrom.IsZero() {
		first, err := c.store.FirstFrom(ctx, keepFrom)
		if err != nil {
			return 0, storeError(err)
		}
		through = min(through, first-1)
	}
	pruned, err := commitValue(ctx, c, caller, func(t *txn) (int64, error) {
		if after > t.head.Pruned {
			return 0, ca.Errorf(ca.BadRequest, "the export lacks the records from %d to %d", t.head.Pruned+1, after).WithHint("prune with the export that has them first")
		}
		if through > t.head.Pruned {
			r := caller.record(ledger.EventLedgerPrune, ledger.Changed)
			r.AddDetails("through", strconv.FormatInt(through, 10))
			t.record(r)
			t.head.Pruned = through
		}
		return t.head.Pruned, nil
	})
	if err != nil {
		return 0, err
	}
	err = c.deleteExpired(ctx)
	// A verifier accepts the gap only once a checkpoint covers the pruning. If this fails, upkeep tries again.
	_, _ = c.currentCheckpoint(ctx)
	return pruned, err
}
