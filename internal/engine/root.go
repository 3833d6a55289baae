package engine

import (
	"bytes"
	"context"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/keys"
)

// An loadedAuthority is an Authority ready for use.
type loadedAuthority struct {
	*rotation.Authority
	active  *loadedRoot
	trusted []*loadedRoot // what verifiers must hold, oldest first
}

// A loadedRoot is a generation ready for use. It passes from view to view, with what
// was learnt and made for it.
type loadedRoot struct {
	authority string
	number    int
	key       pki.Key
	cert      *x509.Certificate // for X509
	keyID     string            // for JWT
	text      string            // its part of a trust file

	lastCheck    atomic.Pointer[keyCheck]
	issuer       atomic.Pointer[issuer]
	storedExpiry atomic.Int64 // a Unix time that the stored LastExpiry is known to have reached
}

// A keyCheck is what the key holder last said of a root's key.
type keyCheck struct {
	at  time.Time
	err error
}

func loadAuthority(stored *rotation.Authority, old *loadedAuthority) (*loadedAuthority, error) {
	a := &loadedAuthority{Authority: stored}
	for _, g := range stored.Generations {
		if g.State == rotation.Retired {
			continue
		}
		r, err := old.rootFor(stored, g)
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

// rootFor returns the root that a, which may be nil, has for g, or a new one.
func (a *loadedAuthority) rootFor(stored *rotation.Authority, g rotation.Generation) (r *loadedRoot, err error) {
	if a != nil {
		for _, r := range a.trusted {
			if r.key.Name == g.Key.Name {
				return r, nil
			}
		}
	}
	r = &loadedRoot{authority: stored.ID, number: g.Number, key: g.Key}
	if stored.Kind == pki.JWT {
		return r, r.asJWK()
	}
	if stored.Kind == pki.SSH {
		key, err := ssh.NewPublicKey(g.Key.Public)
		if err == nil {
			r.text = fmt.Sprintf("%s mayfly:%s:%s:%d\n", bytes.TrimSpace(ssh.MarshalAuthorizedKey(key)), stored.Destination, stored.Purpose, g.Number)
		}
		return r, err
	}
	r.text = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: g.Certificate}))
	r.cert, err = x509.ParseCertificate(g.Certificate)
	return r, err
}

// trustFile returns the trusted roots as a verifier reads them.
func (a *loadedAuthority) trustFile() (text string) {
	if a.Kind == pki.JWT {
		return a.jwks()
	}
	for _, r := range a.trusted {
		text += r.text
	}
	return text
}

func (a *loadedAuthority) roots() (list []TrustedRoot) {
	for _, r := range a.trusted {
		list = append(list, TrustedRoot{r.number, r.text})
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

// signer returns the root's key, unless its holder has been found not to keep it safe.
func (c *CA) signer(ctx context.Context, r *loadedRoot) (crypto.Signer, error) {
	v := r.lastCheck.Load()
	if v == nil || ca.ReasonOf(v.err) == ca.KeysUnavailable {
		v = c.checkKey(ctx, r)
	}
	return heldKey{ctx, c.keys, r.key}, v.err
}

// checkKey asks the holder about a root's key. No answer does not clear a key that
// was found unsafe.
func (c *CA) checkKey(ctx context.Context, r *loadedRoot) *keyCheck {
	v := &keyCheck{at: c.now(), err: c.keys.Check(ctx, r.key)}
	if v.err != nil && r.unsafe() != nil {
		v.err = r.unsafe()
	}
	r.lastCheck.Store(v)
	return v
}

// unsafe returns an error if the root's key is known to be able to leave its holder.
func (r *loadedRoot) unsafe() error {
	if v := r.lastCheck.Load(); v != nil && ca.ReasonOf(v.err) == ca.RootUnsafe {
		return v.err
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
