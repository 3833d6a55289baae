package engine

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/binary"
	"fmt"
	"math/big"
	"net/url"
	"time"

	"github.com/smallstep/certificates/cas/apiv1"
	"github.com/smallstep/certificates/cas/softcas"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/rotation"
)

const (
	// backdate moves the start of every certificate, for verifiers whose clock
	// is behind. It never moves the end.
	backdate = 30 * time.Second
	rootTTL  = 10 * 365 * 24 * time.Hour
)

// signX509 makes the client certificate that p permits.
func (c *CA) signX509(ctx context.Context, p *permit) (*Credential, error) {
	by, err := c.issuerFor(ctx, p)
	if err != nil {
		return nil, err
	}
	cred := p.credential()
	template := leafTemplate(pkix.Name{CommonName: cred.login, OrganizationalUnit: []string{p.destination.Name}}, x509.ExtKeyUsageClientAuth)
	// One URI and no more, or SPIFFE verifiers refuse the certificate.
	template.URIs = []*url.URL{c.spiffeID(p.session)}
	template.SerialNumber, _ = new(big.Int).SetString(p.serial, 16)
	return cred, by.signLeaf(template, p.key, p.root, cred)
}

func (c *CA) spiffeID(s *Session) *url.URL {
	return &url.URL{Scheme: "spiffe", Host: c.trustDomain, Path: "/agent/" + s.Agent + "/session/" + s.ID}
}

func leafTemplate(subject pkix.Name, use x509.ExtKeyUsage) *x509.Certificate {
	return &x509.Certificate{Subject: subject, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{use}, BasicConstraintsValid: true}
}

// signLeaf signs template for key with cred's validity, and puts the chain up to r in cred.
func (i *issuer) signLeaf(template *x509.Certificate, key pki.PublicKey, r *loadedRoot, cred *Credential) error {
	cred.shorten(i.cert.NotAfter, "issuer")
	if cred.ExpiresAt.Sub(cred.IssuedAt) < time.Second {
		return r.expired()
	}
	id := sha256.Sum256(key.DER())
	template.PublicKey, template.SubjectKeyId = key.Key(), id[:20]
	leaf, err := i.sign(template, cred.IssuedAt, cred.ExpiresAt)
	if err != nil {
		return err
	}
	cred.Serial, cred.Chain = leaf.SerialNumber.Text(16), [][]byte{leaf.Raw}
	if i.cert != r.cert {
		cred.Chain = append(cred.Chain, i.cert.Raw)
	}
	return nil
}

func (r *loadedRoot) expired() error {
	return ca.Errorf(ca.RootUnsafe, "the root %q has expired", r.cert.Subject.CommonName).WithHint("an operator must replace it with `mayfly rotate`")
}

// An issuer is a CA certificate with its key: a root, or one made under it.
type issuer struct {
	cert *x509.Certificate
	key  crypto.Signer
}

// sign completes the template with a validity and, unless it has one, a serial, and signs it.
func (i *issuer) sign(template *x509.Certificate, now, notAfter time.Time) (*x509.Certificate, error) {
	if template.SerialNumber == nil {
		template.SerialNumber = newX509Serial(now)
	}
	template.NotBefore, template.NotAfter = now.Add(-backdate), notAfter
	cas := softcas.SoftCAS{CertificateChain: []*x509.Certificate{i.cert}, Signer: i.key}
	signed, err := cas.CreateCertificate(&apiv1.CreateCertificateRequest{Template: template, Lifetime: notAfter.Sub(now)})
	if err != nil {
		return nil, err
	}
	return signed.Certificate, nil
}

// newX509Serial is for all but agents' certificates: 6 bytes of time and 12 of chance.
// The first digit is always 4, so every
// tool prints the same 36 digits, with no sign and no leading zero.
func newX509Serial(now time.Time) *big.Int {
	var b [18]byte
	binary.BigEndian.PutUint64(b[:], uint64(now.UnixMilli())<<16)
	b[0] = 0x40 | b[0]&0x0f
	_, _ = rand.Read(b[6:]) // It never fails.
	return new(big.Int).SetBytes(b[:])
}

// caTemplate describes a CA certificate with room for so many more below it.
// Its subject is like no other: verifiers confuse CAs that share one.
func caTemplate(a *rotation.Authority, title string, key crypto.PublicKey, below int) *x509.Certificate {
	t := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"Mayfly"}, CommonName: title + " " + newID()},
		PublicKey:             key,
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLen:            below,
		MaxPathLenZero:        below == 0,
	}
	if a.Destination != "" {
		t.Subject.OrganizationalUnit = []string{a.Destination}
	}
	if a.Purpose == rotation.ForClients {
		t.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	}
	return t
}

// selfSign makes the certificate of a root.
func selfSign(a *rotation.Authority, generation int, key crypto.Signer, now time.Time) ([]byte, error) {
	template := caTemplate(a, fmt.Sprint(a.Purpose.RootTitle(), " ", generation), key.Public(), 1)
	cert, err := (&issuer{template, key}).sign(template, now, now.Add(rootTTL))
	if err != nil {
		return nil, err
	}
	return cert.Raw, nil
}
