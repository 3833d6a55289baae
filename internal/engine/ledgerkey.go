package engine

import (
	"context"
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"slices"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/keys"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// A CheckpointKey is the key that signs the ledger's checkpoints, with the keys that did so before it.
// Messages and docs call it the ledger's key.
type CheckpointKey struct {
	Key     pki.Key            // signs checkpoints, and is in the key holder
	Secret  []byte             // keys the hashes of refused values, and is in no export; it never changes
	Retired []RetiredLedgerKey // oldest first

	public ledger.Keys
}

// A RetiredLedgerKey signed the checkpoints of up to LastSize records, and was then replaced.
type RetiredLedgerKey struct {
	Name     string
	Public   crypto.PublicKey
	LastSize int64
}

// LedgerKey returns the public key that verifies new checkpoints.
func (c *CA) LedgerKey() string { return c.signing.Load().public.Current.String() }

func (s *CheckpointKey) open() (err error) {
	s.public = ledger.Keys{}
	for _, retired := range s.Retired {
		key, err := ledgerKey(retired.Name, retired.Public)
		if err != nil {
			return err
		}
		s.public.Retired = append(s.public.Retired, ledger.RetiredKey{Key: key, LastSize: retired.LastSize})
	}
	s.public.Current, err = ledgerKey(s.Key.Name, s.Key.Public)
	return err
}

func ledgerKey(name string, key crypto.PublicKey) (*ledger.Key, error) {
	public, _ := key.(ed25519.PublicKey)
	return ledger.NewKey("mayfly/"+name, public)
}

// readCheckpointKey returns the stored key ready for use, or nil if there is none yet.
func (c *CA) readCheckpointKey(ctx context.Context) (*CheckpointKey, error) {
	key, err := c.store.CheckpointKey(ctx)
	if key == nil {
		return nil, storeError(err)
	}
	return key, key.open()
}

// A ledgerSigning is the key that this process signs with. It is never changed, only replaced.
type ledgerSigning struct {
	*CheckpointKey

	exportKey *ledger.ExportKey // nil until the key holder has certified one
}

func (c *CA) ensureCheckpointKey(ctx context.Context) (err error) {
	if c.checkpointKey, err = c.readCheckpointKey(ctx); err != nil {
		return err
	}
	if c.checkpointKey != nil {
		c.signing.Store(&ledgerSigning{CheckpointKey: c.checkpointKey})
		return nil
	}
	s, err := c.newCheckpointKey(ctx, []byte(rand.Text()), nil)
	if err != nil {
		return err
	}
	err = c.commit(ctx, func(t *txn) error {
		other, err := t.CheckpointKey(t.ctx)
		if err != nil {
			return err
		}
		if other != nil {
			return nil // Another replica made a key first.
		}
		return t.saveCheckpointKey(s)
	})
	if err != nil {
		return err
	}
	return c.ensureCheckpointKey(ctx)
}

// newCheckpointKey makes a key for the ledger, and does not store it.
func (c *CA) newCheckpointKey(ctx context.Context, secret []byte, retired []RetiredLedgerKey) (*CheckpointKey, error) {
	key, err := c.keys.Create(ctx, "ledger-"+newID(), pki.Ed25519)
	if err != nil {
		return nil, err
	}
	s := &CheckpointKey{Key: key, Secret: secret, Retired: retired}
	return s, s.open()
}

// saveCheckpointKey stores a new key of the ledger, with its record.
func (t *txn) saveCheckpointKey(s *CheckpointKey) error {
	r := ledger.Record{Event: ledger.EventLedgerKey, Outcome: ledger.Changed, Caller: callerCA}
	r.AddDetails("key", s.public.Current.String())
	if retired := s.public.Retired; len(retired) > 0 {
		r.AddDetails("replaces", retired[len(retired)-1].Key.String())
	}
	t.record(r)
	return t.write().PutCheckpointKey(t.ctx, s)
}

// recheckCheckpointKey fails if another server has replaced the key of s.
func (t *txn) recheckCheckpointKey(s *CheckpointKey) error {
	stored, err := t.CheckpointKey(t.ctx)
	if err != nil {
		return err
	}
	if stored == nil || stored.Key.Name != s.Key.Name {
		return ca.Errorf(ca.Conflict, "another server has replaced the ledger's key").WithHint("try again")
	}
	return nil
}

// checkLedgerKey fails unless the holder has the key of s, and the key cannot be exported.
func (c *CA) checkLedgerKey(ctx context.Context, s *CheckpointKey) error {
	const replace = "restart one server with `mayfly serve --replace-unsafe-root`"
	switch err := c.keys.Check(ctx, s.Key); {
	case ca.ReasonOf(err) == ca.RootUnsafe:
		return ca.Errorf(ca.RootUnsafe, "the ledger's key can leave its holder, so the CA signs no checkpoint with it").
			WithHint("to replace it, " + replace).WithCause(errors.Unwrap(err))
	case errors.Is(err, keys.ErrMissing):
		const problem = "the ledger's key is missing from its holder, so the CA signs no checkpoint"
		return ca.Errorf(ca.KeysUnavailable, problem).
			WithHint("restore it or, if it is gone for good, " + replace).WithCause(errors.Unwrap(err))
	default:
		return err
	}
}

// replaceLedgerKey retires the ledger's key. The new key signs its first checkpoint in the same
// commit, so the last checkpoint in the store is always by the current key. A crash before that
// commit leaves the old key in place, with a record that it is unusable.
func (c *CA) replaceLedgerKey(ctx context.Context, reason error) error {
	c.checkpointMu.Lock()
	defer c.checkpointMu.Unlock()
	old := c.signing.Load().CheckpointKey
	// The record also lets the new key's first checkpoint be larger than the old key's last.
	err := c.commit(ctx, func(t *txn) error {
		r := ledger.Record{Event: ledger.EventLedgerUnusable, Outcome: ledger.Changed, Caller: callerCA}
		r.Reason = ca.ReasonOf(reason)
		r.AddDetails("key", old.public.Current.String())
		t.record(r)
		return nil
	})
	if err != nil {
		return err
	}
	last, next, err := c.nextCheckpoint(ctx)
	if err != nil {
		return err
	}
	retired := RetiredLedgerKey{Name: old.Key.Name, Public: old.Key.Public, LastSize: sizeOf(last)}
	s, err := c.newCheckpointKey(ctx, old.Secret, append(slices.Clone(old.Retired), retired))
	if err != nil {
		return err
	}
	signed, err := s.public.Current.Sign(next, c.ledgerSigner(ctx, s))
	if err != nil {
		return err
	}
	err = c.commit(ctx, func(t *txn) error {
		if err := t.recheckCheckpointKey(old); err != nil {
			return err
		}
		stored, err := t.LastCheckpoint(t.ctx)
		if err != nil {
			return err
		}
		if sizeOf(stored) != retired.LastSize || signed.Size <= retired.LastSize {
			return ca.Errorf(ca.Conflict, "another server still signs with the ledger's key").
				WithHint("check that all servers have the same `keys` in mayfly.yaml")
		}
		if err := t.saveCheckpointKey(s); err != nil {
			return err
		}
		return t.write().PutCheckpoint(t.ctx, signed)
	})
	if err != nil {
		return err
	}
	c.signing.Store(&ledgerSigning{CheckpointKey: s})
	c.lastCheckpoint = next
	return nil
}

// followLedgerKey switches to the stored key, if another replica has replaced it. It needs c.checkpointMu held.
func (c *CA) followLedgerKey(ctx context.Context) error {
	stored, err := c.readCheckpointKey(ctx)
	if err != nil {
		return err
	}
	if stored == nil || stored.Key.Name == c.signing.Load().Key.Name {
		return nil
	}
	// Whoever can write to the database can name any key there, but cannot put one in the holder.
	if err := c.checkLedgerKey(ctx, stored); errors.Is(err, keys.ErrMissing) {
		return broken(errors.New("the database names a key that its holder does not have"))
	} else if err != nil {
		return err
	}
	c.signing.Store(&ledgerSigning{CheckpointKey: stored})
	return nil
}

// ensureExportKey has the ledger's key certify a key in memory, which signs exports while the key holder is down.
// It needs c.checkpointMu held.
func (c *CA) ensureExportKey(ctx context.Context) error {
	s := c.signing.Load()
	if s.exportKey != nil {
		return nil
	}
	if err := c.checkLedgerKey(ctx, s.CheckpointKey); err != nil {
		return err
	}
	key, err := s.public.Current.NewExportKey(c.ledgerSigner(ctx, s.CheckpointKey))
	if err != nil {
		return err
	}
	c.signing.Store(&ledgerSigning{CheckpointKey: s.CheckpointKey, exportKey: key})
	return nil
}

func (c *CA) ledgerSigner(ctx context.Context, s *CheckpointKey) ledger.SignFunc {
	return func(message []byte) ([]byte, error) { return c.keys.Sign(ctx, s.Key, message) }
}
