package engine

import (
	"context"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

type authorityName struct {
	purpose     rotation.Purpose
	destination string
}

func nameOf(a *rotation.Authority) authorityName { return authorityName{a.Purpose, a.Destination} }

// newAuthority makes an authority with its first root. Until it is committed,
// its key is a spare, which nothing trusts.
func (c *CA) newAuthority(ctx context.Context, purpose rotation.Purpose, destination string, kind pki.Kind, now time.Time) (*rotation.Authority, error) {
	a := &rotation.Authority{ID: newID(), Purpose: purpose, Destination: destination, Kind: kind}
	g, err := c.newGeneration(ctx, a, now)
	g.State = rotation.Active
	a.Generations = []rotation.Generation{g}
	return a, err
}

// newGeneration makes the next root of a, and does not add it.
func (c *CA) newGeneration(ctx context.Context, a *rotation.Authority, now time.Time) (g rotation.Generation, err error) {
	g = rotation.Generation{Number: len(a.Generations) + 1, CreatedAt: now, Since: now}
	profile, err := a.Kind.Profile()
	if err != nil {
		return g, err
	}
	prefix := strings.TrimRight(string(a.Purpose)+"-"+a.Destination, "-")
	if g.Key, err = c.spareKey(ctx, prefix, profile.Traits().RootAlgorithm); err != nil {
		return g, err
	}
	g.Certificate, err = profile.CertifyRoot(a.RootName(g.Number), heldKey{ctx, c.keys, g.Key}, now)
	return g, err
}

// spareKey returns a key for a new root. The key holder deletes nothing, so a key whose commit
// conflicts or fails must not be lost: the store keeps it as a spare until a commit takes it.
func (c *CA) spareKey(ctx context.Context, prefix string, alg pki.Algorithm) (pki.Key, error) {
	label := prefix + "/" + string(alg)
	// Those who ask at the same time share one key, as only one of them can commit a root.
	key, err, _ := c.newKeys.Do(label, func() (any, error) {
		ctx := context.WithoutCancel(ctx)
		spare, err := c.store.SpareKey(ctx, label)
		if err != nil {
			return nil, storeError(err)
		}
		if spare != nil && c.keys.Check(ctx, *spare) == nil {
			return *spare, nil
		}
		// Transit answers "create" for a key that exists as if it had made it, so
		// the name must be one that nobody could have taken.
		key, err := c.keys.Create(ctx, prefix+"-"+newID(), alg)
		if err != nil {
			return nil, err
		}
		return key, c.commit(ctx, func(t *txn) error {
			if spare != nil { // It was deleted from the holder, or is not safe.
				if _, err := t.TakeSpareKey(t.ctx, spare.Name); err != nil {
					return err
				}
			}
			return t.PutSpareKey(t.ctx, label, key)
		})
	})
	made, _ := key.(pki.Key)
	return made, err
}

// takeKey fails if another root has taken g's key since it was prepared.
func (t *txn) takeKey(g *rotation.Generation) error {
	taken, err := t.TakeSpareKey(t.ctx, g.Key.Name)
	if err == nil && !taken {
		return errConflict
	}
	return err
}

// createAuthority stores one that newAuthority made.
func (t *txn) createAuthority(a *rotation.Authority, caller string) error {
	if err := t.takeKey(a.In(rotation.Active)); err != nil {
		return err
	}
	return t.putAuthority(a, caller, ledger.EventRootCreate, a.In(rotation.Active))
}

// putAuthority stores a changed authority, with the record of the change.
func (t *txn) putAuthority(a *rotation.Authority, caller string, event ledger.Event, g *rotation.Generation) error {
	t.head.RootVersion++
	a.ETag = newID()
	t.record(ledger.Record{
		Event: event, Outcome: ledger.Changed, Caller: caller, Destination: a.Destination, Kind: a.Kind, Generation: g.Number,
		Details: map[string]string{"purpose": string(a.Purpose), "key_name": g.Key.Name},
	})
	return t.PutAuthority(t.ctx, a)
}
