package engine

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// issuerTTL is twice the longest leaf. An issuer is renewed at half life, so it
// shortens no leaf, and outlasts an outage of the key holder by an hour or more.
const issuerTTL = 2 * policy.MaxTTL

// issuerFor returns what signs p's certificate: the root itself for a direct
// destination, or else an issuer whose key exists only in this process.
func (c *CA) issuerFor(ctx context.Context, p *permit) (*issuer, error) {
	if p.destination.Direct {
		return c.rootAsIssuer(ctx, p.root)
	}
	if err := p.root.unsafe(); err != nil {
		return nil, err
	}
	if i := p.root.issuer.Load(); i != nil && i.usableAt(p.At) {
		return i, nil
	}
	return c.renewIssuer(ctx, p.authority)
}

func (c *CA) rootAsIssuer(ctx context.Context, r *loadedRoot) (*issuer, error) {
	key, err := c.signer(ctx, r)
	return &issuer{r.cert, key}, err
}

// renewIssuer replaces the issuer under a's active root. Those who ask at the
// same time share one new issuer.
func (c *CA) renewIssuer(ctx context.Context, a *loadedAuthority) (*issuer, error) {
	r := a.active
	_, err, _ := c.renewals.Do(r.key.Name, func() (any, error) {
		ctx, now := context.WithoutCancel(ctx), c.now()
		i, err := c.certifyNewKey(ctx, r, caTemplate(a.Authority, "Mayfly issuer", nil, 0), now, issuerTTL)
		if err != nil {
			return nil, err
		}
		// Everything that a root signs is in the ledger before it is used.
		err = c.commit(ctx, func(t *txn) error {
			t.record(ledger.Record{
				Event: ledger.EventIntermediateCreate, Outcome: ledger.Changed, Caller: callerCA, Destination: a.Destination, Kind: pki.X509, Generation: r.number,
				Serial: i.cert.SerialNumber.Text(16), Key: ca.Fingerprint(i.cert.RawSubjectPublicKeyInfo), ExpiresAt: i.cert.NotAfter,
			})
			return nil
		})
		if err == nil {
			r.issuer.Store(i)
		}
		return nil, err
	})
	return r.issuer.Load(), err
}

// certifyNewKey makes a key in memory and has the root sign template for it.
func (c *CA) certifyNewKey(ctx context.Context, r *loadedRoot, template *x509.Certificate, now time.Time, ttl time.Duration) (*issuer, error) {
	if r.cert.NotAfter.Sub(now) < policy.MinTTL {
		return nil, r.expired()
	}
	by, err := c.rootAsIssuer(ctx, r)
	if err != nil {
		return nil, err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template.PublicKey = key.Public()
	cert, err := by.sign(template, now, earlier(now.Add(ttl), r.cert.NotAfter))
	return &issuer{cert, key}, err
}

// due reports whether a certificate that was made to last ttl has lost half of it,
// or was made while the clock was ahead.
func due(cert *x509.Certificate, ttl time.Duration, now time.Time) bool {
	return now.Before(cert.NotBefore) || !now.Before(cert.NotBefore.Add(backdate+ttl/2))
}

func (i *issuer) usableAt(now time.Time) bool {
	return !now.Before(i.cert.NotBefore) && i.cert.NotAfter.Sub(now) >= policy.MinTTL
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
