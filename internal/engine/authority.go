package engine

import (
	"context"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

type authorityReader interface {
	// Authorities returns all that were not removed.
	Authorities(ctx context.Context) ([]*rotation.Authority, error)
	// AuthorityETags returns the ETags of all that were not removed, by id.
	AuthorityETags(ctx context.Context) (map[string]string, error)
	Authority(ctx context.Context, id string) (*rotation.Authority, error)
}

type spareKeyReader interface {
	// SpareKey returns a key that was made for a root with that label and is not in use.
	SpareKey(ctx context.Context, label string) (*pki.Key, error)
}

type keyWriter interface {
	// RaiseLastExpiry raises a generation's LastExpiry to until. PutAuthority leaves that field alone.
	RaiseLastExpiry(ctx context.Context, authority string, generation int, until time.Time) error
	PutSpareKey(ctx context.Context, label string, key pki.Key) error
	DropSpareKeys(ctx context.Context) error
}

type authorityName struct {
	purpose     rotation.Purpose
	destination string
}

func nameOf(a *rotation.Authority) authorityName { return authorityName{a.Purpose, a.Destination} }

// newAuthority makes an authority with its first root. Until it is committed, its key is a spare that nothing trusts.
func (c *CA) newAuthority(
	ctx context.Context, purpose rotation.Purpose, destination string, kind pki.Kind, now time.Time,
) (*rotation.Authority, error) {
	a := &rotation.Authority{ID: newID(), Purpose: purpose, Destination: destination, Kind: kind}
	g, err := c.newGeneration(ctx, a, now)
	if err != nil {
		return nil, err
	}
	g.State = rotation.Active
	a.Generations = []rotation.Generation{*g}
	return a, nil
}

// newGeneration makes the next root of a, and does not add it.
func (c *CA) newGeneration(ctx context.Context, a *rotation.Authority, now time.Time) (*rotation.Generation, error) {
	profile, err := a.Kind.Profile()
	if err != nil {
		return nil, err
	}
	prefix := strings.TrimRight(string(a.Purpose)+"-"+a.Destination, "-")
	key, err := c.spareKey(ctx, prefix, profile.Traits().RootAlgorithm)
	if err != nil {
		return nil, err
	}
	g := &rotation.Generation{Number: len(a.Generations) + 1, CreatedAt: now, Since: now, Key: key}
	g.Certificate, err = profile.CertifyRoot(a.RootName(g.Number), heldKey{ctx, c.keys, key}, now)
	return g, err
}

// spareKey returns a key for a new root. The key holder deletes nothing, so a commit that conflicts or fails
// would leave a key behind each time. The store therefore keeps a new key as a spare until a commit takes it.
func (c *CA) spareKey(ctx context.Context, prefix string, alg pki.Algorithm) (pki.Key, error) {
	label := prefix + "/" + string(alg)
	// Concurrent callers share one key, since only one of them can commit a root.
	key, err, _ := c.newKeys.Do(label, func() (any, error) {
		ctx := context.WithoutCancel(ctx)
		spare, err := c.store.SpareKey(ctx, label)
		if err != nil {
			return nil, storeError(err)
		}
		if spare != nil && c.keys.Check(ctx, *spare) == nil {
			return *spare, nil
		}
		// Vault's Transit engine answers "create" for an existing key as if it had just made it.
		// The name is therefore random, so that nobody can have planted a key under it.
		key, err := c.keys.Create(ctx, prefix+"-"+newID(), alg)
		if err != nil {
			return nil, err
		}
		return key, c.commit(ctx, func(t *txn) error {
			if spare != nil { // The old spare was deleted from the holder, or is not safe.
				if _, err := t.claimSpareKey(spare.Name); err != nil {
					return err
				}
			}
			return t.write().PutSpareKey(t.ctx, label, key)
		})
	})
	made, _ := key.(pki.Key)
	return made, err
}

// takeKey fails if another root has taken the generation's spare key since it was prepared.
func (t *txn) takeKey(g *rotation.Generation) error {
	taken, err := t.claimSpareKey(g.Key.Name)
	if err != nil {
		return err
	}
	if !taken {
		return errConflict
	}
	return nil
}

// createAuthority stores an authority from [CA.newAuthority].
func (t *txn) createAuthority(a *rotation.Authority, caller string) error {
	first := a.In(rotation.Active)
	if err := t.takeKey(first); err != nil {
		return err
	}
	return t.saveAuthority(a, caller, ledger.EventRootCreate, first)
}

// saveAuthority stores a changed authority, with a record of what happened to generation g.
func (t *txn) saveAuthority(a *rotation.Authority, caller string, event ledger.Event, g *rotation.Generation) error {
	t.record(ledger.Record{
		Event: event, Outcome: ledger.Changed, Caller: caller,
		Destination: a.Destination, Kind: a.Kind, Generation: g.Number,
		Details: map[string]string{"purpose": string(a.Purpose), "key_name": g.Key.Name},
	})
	return t.putAuthority(a)
}
