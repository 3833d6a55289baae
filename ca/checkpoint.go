package ca

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// A Seal is the ledger's own keys.
type Seal struct {
	Key    Key    // signs checkpoints, and is in the key holder
	Secret []byte // keys the hashes of refused values, and is in no export

	public *ledger.Key
}

// LedgerKey returns what checkpoints are verified with.
func (c *CA) LedgerKey() string { return c.seal.public.String() }

func (s *Seal) open() (err error) {
	public, _ := s.Key.Public.(ed25519.PublicKey)
	s.public, err = ledger.NewKey("mayfly/"+s.Key.Name, public)
	return err
}

func (c *CA) ensureSeal(ctx context.Context) (err error) {
	if c.seal, err = c.store.Seal(ctx); err != nil {
		return storeError(err)
	} else if c.seal != nil {
		return c.seal.open()
	}
	s := &Seal{Secret: []byte(rand.Text())}
	if s.Key, err = c.keys.Create(ctx, "ledger-"+newID(), Ed25519); err != nil {
		return err
	}
	if err := s.open(); err != nil {
		return err
	}
	err = c.commit(ctx, func(t *tx) error {
		if other, err := t.Seal(t.ctx); other != nil || err != nil {
			return err // Another server was first.
		}
		t.record(Record{Event: "ledger.key", Outcome: Changed, Caller: callerCA, Details: map[string]string{"key": s.public.String()}})
		return t.PutSeal(t.ctx, s)
	})
	if err != nil {
		return err
	}
	return c.ensureSeal(ctx)
}

// Checkpoint returns a signed statement of all the records so far. The CA signs
// only a tree that extends the last one that it signed, so whoever can write to
// the database cannot have it vouch for another past. If the tree does not, that
// last one comes with the error.
func (c *CA) Checkpoint(ctx context.Context) (*ledger.Signed, error) {
	c.sealing.Lock()
	defer c.sealing.Unlock()
	last, err := c.store.LastCheckpoint(ctx)
	if err != nil {
		return nil, storeError(err)
	}
	head, err := c.store.Head(ctx)
	if err != nil {
		return nil, storeError(err)
	}
	var stored ledger.Checkpoint
	if last != nil {
		if stored, err = c.seal.public.Open(last.Note); err != nil || stored.Size != last.Size {
			return nil, broken(errors.New("the last checkpoint in the database is not the CA's"))
		}
	}
	next, err := ledger.Extend(c.store.Tree(ctx), head.Seq, stored, c.sealed)
	if err != nil {
		return last, broken(err)
	}
	if next != stored {
		if last, err = c.sealAs(ctx, next); err != nil {
			return nil, err
		}
	}
	c.sealed = next
	return last, nil
}

func (c *CA) sealAs(ctx context.Context, next ledger.Checkpoint) (*ledger.Signed, error) {
	if err := c.keys.Check(ctx, c.seal.Key); ReasonOf(err) == RootUnsafe {
		return nil, Errorf(RootUnsafe, "the ledger's key can leave its holder, so the CA signs no checkpoint with it").WithHint("keep the checkpoints and exports that you have elsewhere").WithCause(errors.Unwrap(err))
	} else if err != nil {
		return nil, err
	}
	signed, err := c.seal.public.Sign(next, c.ledgerSigner(ctx))
	if err != nil {
		return nil, err
	}
	return &signed, c.commit(ctx, func(t *tx) error { return t.PutCheckpoint(t.ctx, signed) })
}

func (c *CA) ledgerSigner(ctx context.Context) ledger.SignFunc {
	return func(message []byte) ([]byte, error) { return c.keys.Sign(ctx, c.seal.Key, message) }
}

// broken words what the ledger was found to be. A store that merely failed stays that.
func broken(err error) error {
	if _, ours := errors.AsType[*Error](err); ours {
		return err
	}
	return Errorf(LedgerBroken, "%s", fmt.Sprint("the ledger was changed: ", err)).
		WithHint("keep a copy of the database, and find out who can write to it; `mayfly audit verify` names the first bad place")
}
