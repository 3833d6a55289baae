package ca

import (
	"context"
	"crypto/x509"
	"strings"
	"time"
)

// A Purpose says whom an authority certifies.
type Purpose string

// The purposes.
const (
	ForCA      Purpose = "ca"      // the CA's own TLS listener
	ForClients Purpose = "clients" // the agents that reach one destination
	ForHosts   Purpose = "hosts"   // the servers of one destination, once a guard asks
)

// An Authority is the root keys of one purpose, in generations.
type Authority struct {
	ID          string // random, so a destination that comes back gets new roots
	Purpose     Purpose
	Destination string
	Kind        Kind
	Removed     bool
	Driven      bool         // the CA takes the next steps of its rotation by itself
	Stamp       string       // random, and new with each change
	Generations []Generation // oldest first
}

// A Generation is one root of an authority.
type Generation struct {
	Number      int
	State       State
	Since       time.Time // when it entered that state
	CreatedAt   time.Time
	Key         Key
	Certificate []byte // self-signed, for the kind X509
	// LastExpiry is that of the longest-lived credential under it. The store
	// keeps it current; a view has it only for a root that signs no more.
	LastExpiry time.Time
	KnownAt    time.Time // for hosts and JWTs: when all who need to will have heard of it
}

type authorityName struct {
	purpose     Purpose
	destination string
}

func nameOf(a *Authority) authorityName { return authorityName{a.Purpose, a.Destination} }

func (a *Authority) String() string {
	switch a.Purpose {
	case ForCA:
		return "the CA's own TLS"
	case ForHosts:
		return a.Destination + "'s hosts"
	default:
		return a.Destination
	}
}

// ExpiresAt returns when the root's certificate does. A root for SSH or JWTs has none, and never expires.
func (g *Generation) ExpiresAt() time.Time {
	if cert, err := x509.ParseCertificate(g.Certificate); err == nil {
		return cert.NotAfter
	}
	return time.Time{}
}

// newAuthority makes an authority with its first root. Until it is committed,
// its key is a spare, which nothing trusts.
func (c *CA) newAuthority(ctx context.Context, purpose Purpose, destination string, kind Kind, now time.Time) (*Authority, error) {
	a := &Authority{ID: newID(), Purpose: purpose, Destination: destination, Kind: kind}
	g, err := c.newGeneration(ctx, a, now)
	g.State = Active
	a.Generations = []Generation{g}
	return a, err
}

// newGeneration makes the next root of a, and does not add it.
func (c *CA) newGeneration(ctx context.Context, a *Authority, now time.Time) (g Generation, err error) {
	g = Generation{Number: len(a.Generations) + 1, CreatedAt: now, Since: now}
	alg := P256
	if a.Kind == SSH {
		alg = Ed25519
	}
	if g.Key, err = c.spareKey(ctx, strings.TrimRight(string(a.Purpose)+"-"+a.Destination, "-"), alg); err != nil {
		return g, err
	}
	if a.Kind == X509 {
		g.Certificate, err = selfSign(a, g.Number, heldKey{ctx, c.keys, g.Key}, now)
	}
	return g, err
}

// spareKey returns a key for a new root. The key holder deletes nothing, so a key whose commit
// conflicts or fails must not be lost: the store keeps it as a spare until a commit takes it.
func (c *CA) spareKey(ctx context.Context, prefix string, alg Algorithm) (Key, error) {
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
		return key, c.commit(ctx, func(t *tx) error {
			if spare != nil { // It was deleted from the holder, or is not safe.
				if _, err := t.TakeSpareKey(t.ctx, spare.Name); err != nil {
					return err
				}
			}
			return t.PutSpareKey(t.ctx, label, key)
		})
	})
	made, _ := key.(Key)
	return made, err
}

// takeKey fails if another root has taken g's key since it was prepared.
func (t *tx) takeKey(g *Generation) error {
	taken, err := t.TakeSpareKey(t.ctx, g.Key.Name)
	if err == nil && !taken {
		return errConflict
	}
	return err
}

// createAuthority stores one that newAuthority made.
func (t *tx) createAuthority(a *Authority, caller string) error {
	if err := t.takeKey(a.in(Active)); err != nil {
		return err
	}
	return t.putAuthority(a, caller, "root.create", a.in(Active))
}

// putAuthority stores a changed authority, with the record of the change.
func (t *tx) putAuthority(a *Authority, caller, event string, g *Generation) error {
	t.head.Roots++
	a.Stamp = newID()
	t.record(Record{
		Event: event, Outcome: Changed, Caller: caller, Destination: a.Destination, Kind: a.Kind, Generation: g.Number,
		Details: map[string]string{"purpose": string(a.Purpose), "key_name": g.Key.Name},
	})
	return t.PutAuthority(t.ctx, a)
}
