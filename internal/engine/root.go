package engine

import (
	"context"
	"crypto"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/keys"
)

// A loadedAuthority is a stored authority, with its roots parsed for use.
type loadedAuthority struct {
	*rotation.Authority
	profile pki.Profile
	active  *loadedRoot
	trusted []*loadedRoot // what verifiers must hold, oldest first
}

// A loadedRoot is one generation of an authority, ready for use.
// It is handed from snapshot to snapshot, so that it keeps its intermediate and its last check.
type loadedRoot struct {
	*pki.Root
	authority string
	number    int
	key       pki.Key

	lastCheck    atomic.Pointer[keyCheck]
	intermediate atomic.Pointer[pki.Signer]
	storedExpiry atomic.Int64 // a Unix time that the stored LastExpiry is known to have reached
}

// A keyCheck is what the key holder last said of a root's key.
type keyCheck struct {
	at  time.Time
	err error
}

func loadAuthority(stored *rotation.Authority, old *loadedAuthority) (*loadedAuthority, error) {
	profile, err := stored.Kind.Profile()
	if err != nil {
		return nil, err
	}
	a := &loadedAuthority{Authority: stored, profile: profile}
	for _, g := range stored.Generations {
		if g.State == rotation.Retired {
			continue
		}
		r, err := a.loadRoot(g, old)
		if err != nil {
			return nil, fmt.Errorf("generation %d of %s: %w", g.Number, stored, err)
		}
		a.trusted = append(a.trusted, r)
		if g.State == rotation.Active {
			a.active = r
		}
	}
	if a.active == nil {
		return nil, fmt.Errorf("%s has no active root", stored)
	}
	return a, nil
}

// loadRoot returns the root of a generation. It reuses the root in old, which may be nil, if old has it.
func (a *loadedAuthority) loadRoot(g rotation.Generation, old *loadedAuthority) (*loadedRoot, error) {
	if old != nil {
		for _, r := range old.trusted {
			if r.key.Name == g.Key.Name {
				return r, nil
			}
		}
	}
	public, err := a.profile.LoadRoot(a.RootName(g.Number), g.Key.Public, g.Certificate)
	return &loadedRoot{Root: public, authority: a.ID, number: g.Number, key: g.Key}, err
}

// trustFile returns the trusted roots as a verifier reads them.
func (a *loadedAuthority) trustFile() string { return a.profile.TrustFile(a.publicRoots()) }

// publicRoots returns the trusted roots, or none if a is nil.
func (a *loadedAuthority) publicRoots() (list []*pki.Root) {
	if a == nil {
		return nil
	}
	for _, r := range a.trusted {
		list = append(list, r.Root)
	}
	return list
}

func (a *loadedAuthority) roots() (list []TrustedRoot) {
	for _, r := range a.trusted {
		list = append(list, TrustedRoot{r.number, r.Text})
	}
	return list
}

// generation returns the number of the root that signs, or 0 if a is nil.
func (a *loadedAuthority) generation() int {
	if a == nil {
		return 0
	}
	return a.active.number
}

// rootSigner returns the root's key, unless the key is known to be exportable.
func (c *CA) rootSigner(ctx context.Context, r *loadedRoot) (pki.Signer, error) {
	check := r.lastCheck.Load()
	if check == nil || ca.ReasonOf(check.err) == ca.KeysUnavailable {
		check = c.checkKey(ctx, r)
	}
	return pki.Signer{Root: r.Root, Key: heldKey{ctx, c.keys, r.key}}, check.err
}

// checkKey asks the holder about a root's key. A key that was found unsafe stays so while the holder does not answer.
func (c *CA) checkKey(ctx context.Context, r *loadedRoot) *keyCheck {
	check := &keyCheck{at: c.now(), err: c.keys.Check(ctx, r.key)}
	if check.err != nil && r.unsafe() != nil {
		check.err = r.unsafe()
	}
	r.lastCheck.Store(check)
	return check
}

// unsafe returns an error if the root's key is known to be exportable.
func (r *loadedRoot) unsafe() error {
	if check := r.lastCheck.Load(); check != nil && ca.ReasonOf(check.err) == ca.RootUnsafe {
		return check.err
	}
	return nil
}

// heldKey is a holder's key as a crypto.Signer, for the length of one request.
type heldKey struct {
	ctx    context.Context //nolint:containedctx // crypto.Signer has no place for one.
	holder keys.Holder
	key    pki.Key
}

func (k heldKey) Public() crypto.PublicKey { return k.key.Public }

func (k heldKey) Sign(_ io.Reader, message []byte, _ crypto.SignerOpts) ([]byte, error) {
	return k.holder.Sign(k.ctx, k.key, message)
}
