package engine

import (
	"context"
	"crypto/x509"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// intermediateTTL is twice the life of the longest leaf. An intermediate is renewed at half life,
// so it shortens no leaf, and it outlasts an outage of the key holder by an hour or more.
const intermediateTTL = 2 * policy.MaxTTL

// usesIntermediate reports whether an intermediate signs for the destination, in place of its root.
func usesIntermediate(d *policy.Destination) bool { return d.Kind.Traits().Intermediates && !d.Direct }

// intermediateOf returns the intermediate under a's active root. Its key exists only in this process.
func (c *CA) intermediateOf(ctx context.Context, a *loadedAuthority, now time.Time) (pki.Signer, error) {
	if err := a.active.unsafe(); err != nil {
		return pki.Signer{}, err
	}
	if !a.active.hasIntermediate(now) {
		if err := c.renewIntermediate(ctx, a); err != nil {
			return pki.Signer{}, err
		}
	}
	return *a.active.intermediate.Load(), nil
}

// hasIntermediate reports whether the root has an intermediate that can sign a leaf at now.
func (r *loadedRoot) hasIntermediate(now time.Time) bool {
	signer := r.intermediate.Load()
	if signer == nil {
		return false
	}
	cert := signer.Intermediate
	return !now.Before(cert.NotBefore) && cert.NotAfter.Sub(now) >= policy.MinTTL
}

// renewIntermediate replaces the intermediate under a's active root. Concurrent callers share one renewal.
func (c *CA) renewIntermediate(ctx context.Context, a *loadedAuthority) error {
	_, err, _ := c.renewals.Do(a.active.key.Name, func() (any, error) {
		return nil, c.createIntermediate(context.WithoutCancel(ctx), a)
	})
	return err
}

func (c *CA) createIntermediate(ctx context.Context, a *loadedAuthority) error {
	root := a.active
	now := c.now()
	by, err := c.unexpiredSigner(ctx, root, now)
	if err != nil {
		return err
	}
	key, err := pemkey.GenerateP256()
	if err != nil {
		return err
	}
	cert, err := by.CertifyIntermediate(a.RootName(root.number), key.Public(), now, now.Add(intermediateTTL))
	if err != nil {
		return err
	}
	// An intermediate is in the ledger before it signs anything.
	err = c.commit(ctx, func(t *txn) error {
		t.record(ledger.Record{
			Event: ledger.EventIntermediateCreate, Outcome: ledger.Changed, Caller: callerCA,
			Destination: a.Destination, Kind: a.Kind, Generation: root.number,
			Serial: cert.SerialNumber.Text(16), Key: ca.Fingerprint(cert.RawSubjectPublicKeyInfo),
			ExpiresAt: cert.NotAfter,
		})
		return nil
	})
	if err != nil {
		return err
	}
	root.intermediate.Store(&pki.Signer{Root: root.Root, Intermediate: cert, Key: key})
	return nil
}

// unexpiredSigner is rootSigner for an X.509 root, and fails if the root is about to expire.
func (c *CA) unexpiredSigner(ctx context.Context, root *loadedRoot, now time.Time) (pki.Signer, error) {
	if root.Certificate.NotAfter.Sub(now) < policy.MinTTL {
		return pki.Signer{}, root.ErrExpired()
	}
	return c.rootSigner(ctx, root)
}

// dueForRenewal reports whether a certificate that was made to last ttl is past half of that,
// or was made while the clock was ahead.
func dueForRenewal(cert *x509.Certificate, ttl time.Duration, now time.Time) bool {
	return now.Before(cert.NotBefore) || !now.Before(cert.NotBefore.Add(pki.Backdate+ttl/2))
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
