package engine

import (
	"cmp"
	"context"
	"io"
	"strconv"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/mayfly-ca/mayfly/ca/policy"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

type exportReader interface {
	// Tree reads the hashes of the ledger's Merkle tree. Pruning leaves them all.
	Tree(ctx context.Context) tlog.HashReader
	// Entries returns the next few records after a seq, as they were hashed, each with its hash in the tree.
	// It fails with [ca.LedgerBroken] at a record whose index columns do not match it.
	Entries(ctx context.Context, after, through int64) ([]ledger.Entry, error)
	// Checkpoints returns, in order, the checkpoints of a size from after+1 to through.
	Checkpoints(ctx context.Context, after, through int64) ([]ledger.Signed, error)
	// FirstFrom returns the seq of the first record at or after a time.
	FirstFrom(ctx context.Context, from time.Time) (int64, error)
}

// Export writes the records that follow the seq after, or for 0 all that are kept, with their proofs. If known is the
// size of an earlier checkpoint, it also proves that the records extend that checkpoint.
// A ledger that was tampered with is written as far as it can be read.
// While the ledger's key cannot be used, the export ends at the last checkpoint.
func (c *CA) Export(ctx context.Context, caller *Caller, w io.Writer, after, known int64) error {
	if err := c.requireRole(ctx, caller, "Export", policy.RoleOperator); err != nil {
		return err
	}
	c.checkpointMu.Lock()
	last, damage := c.checkpoint(ctx)
	s := c.signing.Load() // This has the key that signed the last checkpoint.
	c.checkpointMu.Unlock()
	withoutKey := keyUnusable(damage) && s.exportKey != nil
	canExport := damage == nil || ca.ReasonOf(damage) == ca.LedgerBroken || withoutKey
	if last == nil || !canExport {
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
		return ca.Errorf(ca.BadRequest, "the ledger ends at record %d", last.Size).
			WithHint("start after an earlier one")
	case after == 0:
		after = head.Pruned
	case after < head.Pruned:
		return ca.Errorf(ca.BadRequest, "the records up to %d were pruned", head.Pruned).
			WithHint("start after that one")
	}
	export := ledger.Export{
		Keys: s.public, Sign: c.ledgerSigner(ctx, s.CheckpointKey), After: after, Last: *last, Known: known,
	}
	if withoutKey {
		export.ExportKey = s.exportKey
		export.Omitted = head.Seq - last.Size
		damage = nil
	}
	out, err := ledger.NewWriter(w, c.store.Tree(ctx), export)
	if keyUnusable(err) && s.exportKey != nil {
		// No new checkpoint was needed, so signing the manifest was the first step to meet the outage.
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
	if err := out.Flush(); err != nil {
		return err
	}
	return cmp.Or(err, damage)
}

func keyUnusable(err error) bool {
	return ca.ReasonOf(err) == ca.KeysUnavailable || ca.ReasonOf(err) == ca.RootUnsafe
}

// exportPage returns the last seq that it wrote. It keeps no read open while it waits for a slow client.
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
	if err := out.Write(entries, checkpoints); err != nil {
		return through, err
	}
	return through, storeError(damage)
}

// Prune removes the records that an export holds, and returns the last seq that is now gone. The export starts after
// the seq after, and ends at the checkpoint. Records from keepFrom on are kept, unless keepFrom is zero.
// The Merkle tree stays whole.
func (c *CA) Prune(
	ctx context.Context, caller *Caller, after int64, checkpoint string, keepFrom time.Time,
) (int64, error) {
	if err := c.requireRole(ctx, caller, "Prune", policy.RoleOperator); err != nil {
		return 0, err
	}
	if _, err := c.currentCheckpoint(ctx); err != nil {
		return 0, err
	}
	exported, err := c.signing.Load().public.Open(checkpoint)
	if err != nil {
		return 0, ca.Errorf(ca.BadRequest, "the export is not of this CA's ledger").
			WithHint("give the file that `mayfly audit export` wrote here")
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
			return 0, ca.Errorf(ca.BadRequest, "the export lacks the records from %d to %d", t.head.Pruned+1, after).
				WithHint("prune with the export that has them first")
		}
		if through > t.head.Pruned {
			r := caller.newRecord(ledger.EventLedgerPrune, ledger.Changed)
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
	// A verifier accepts the gap only once a checkpoint covers the pruning.
	// If this fails, maintenance tries again.
	_, _ = c.currentCheckpoint(ctx)
	return pruned, err
}
