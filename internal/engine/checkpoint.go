package engine

import (
	"context"
	"errors"

	"github.com/mayfly-ca/mayfly/ca/policy"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

type checkpointReader interface {
	CheckpointKey(ctx context.Context) (*CheckpointKey, error)
	LastCheckpoint(ctx context.Context) (*ledger.Signed, error)
}

type checkpointWriter interface {
	PutCheckpointKey(ctx context.Context, key *CheckpointKey) error
	PutCheckpoint(ctx context.Context, c ledger.Signed) error
}

// Checkpoint returns a signed statement of all the records so far. The CA signs a tree only if it extends the
// last tree that the CA signed, so someone who can write to the database cannot get a different history signed.
// If the tree does not extend it, or the key cannot be used, the last checkpoint is returned with the error.
func (c *CA) Checkpoint(ctx context.Context, caller *Caller) (*ledger.Signed, error) {
	if err := c.requireRole(ctx, caller, "Checkpoint", policy.RoleOperator); err != nil {
		return nil, err
	}
	return c.currentCheckpoint(ctx)
}

func (c *CA) currentCheckpoint(ctx context.Context) (*ledger.Signed, error) {
	c.checkpointMu.Lock()
	defer c.checkpointMu.Unlock()
	return c.checkpoint(ctx)
}

// checkpoint is [CA.Checkpoint] with c.checkpointMu held.
func (c *CA) checkpoint(ctx context.Context) (*ledger.Signed, error) {
	last, next, err := c.nextCheckpoint(ctx)
	if err != nil {
		return last, err
	}
	if err := c.ensureExportKey(ctx); err != nil {
		return last, err
	}
	if next.Size > sizeOf(last) {
		signed, err := c.signCheckpoint(ctx, next)
		if err != nil {
			return last, err
		}
		last = signed
	}
	c.lastCheckpoint = next
	return last, nil
}

// nextCheckpoint returns the last signed checkpoint, which may be nil, and an unsigned checkpoint of the whole ledger.
// It fails unless the second extends the first. It needs c.checkpointMu held.
func (c *CA) nextCheckpoint(ctx context.Context) (last *ledger.Signed, next ledger.Checkpoint, err error) {
	if last, err = c.store.LastCheckpoint(ctx); err != nil {
		return nil, next, storeError(err)
	}
	head, err := c.store.Head(ctx)
	if err != nil {
		return nil, next, storeError(err)
	}
	stored, err := c.openLast(ctx, last)
	if err != nil {
		return nil, next, err
	}
	if next, err = ledger.Extend(c.store.Tree(ctx), head.Seq, stored, c.lastCheckpoint); err != nil {
		return last, next, broken(err)
	}
	return last, next, nil
}

// openLast verifies the store's last checkpoint. It accepts no retired key, since that may have leaked.
func (c *CA) openLast(ctx context.Context, last *ledger.Signed) (ledger.Checkpoint, error) {
	if last == nil && len(c.signing.Load().Retired) > 0 {
		return ledger.Checkpoint{}, broken(errors.New("the checkpoints in the database were removed"))
	}
	if last == nil {
		return ledger.Checkpoint{}, nil
	}
	stored, err := c.signing.Load().public.Current.Open(last.Note)
	if err != nil {
		if err := c.followLedgerKey(ctx); err != nil {
			return stored, err
		}
		stored, err = c.signing.Load().public.Current.Open(last.Note)
	}
	if err != nil || stored.Size != last.Size {
		return stored, broken(errors.New("the last checkpoint in the database is not the CA's"))
	}
	return stored, nil
}

func sizeOf(c *ledger.Signed) int64 {
	if c == nil {
		return 0
	}
	return c.Size
}

func (c *CA) signCheckpoint(ctx context.Context, next ledger.Checkpoint) (*ledger.Signed, error) {
	s := c.signing.Load().CheckpointKey
	if err := c.checkLedgerKey(ctx, s); err != nil {
		return nil, err
	}
	signed, err := s.public.Current.Sign(next, c.ledgerSigner(ctx, s))
	if err != nil {
		return nil, err
	}
	return &signed, c.commit(ctx, func(t *txn) error {
		if err := t.recheckCheckpointKey(s); err != nil {
			return err
		}
		return t.write().PutCheckpoint(t.ctx, signed)
	})
}

// broken reports that the ledger was tampered with. It leaves an error that has a reason, such as an outage, as it is.
func broken(err error) error {
	if _, ours := errors.AsType[*ca.Error](err); ours {
		return err
	}
	return ca.Errorf(ca.LedgerBroken, "the ledger was changed: %v", err).
		WithHint("keep a copy of the database, and find out who can write to it; " +
			"`mayfly audit verify` names the first bad place")
}
