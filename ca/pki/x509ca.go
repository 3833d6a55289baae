package pki

import (
	"cmp"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/binary"
	"math/big"
	"strings"
	"time"

	"github.com/smallstep/certificates/cas/apiv1"
	"github.com/smallstep/certificates/cas/softcas"

	"github.com/mayfly-ca/mayfly/ca"
)

const rootTTL = 10 * 365 * 24 * time.Hour

// RootTitle is how the common name of each X.509 root of that purpose starts.
func RootTitle(purpose string) string { return "Mayfly " + purpose + " root" }

// ErrExpired returns the error for an X.509 root that is too old to sign.
func (r *Root) ErrExpired() error {
	return ca.Errorf(ca.RootUnsafe, "the root %q has expired", r.Certificate.Subject.CommonName).
		WithHint("an operator must replace it with `mayfly rotate`")
}

// CertifyIntermediate signs the certificate of an intermediate under the named root.
func (s Signer) CertifyIntermediate(
	root RootName, key crypto.PublicKey, now, notAfter time.Time,
) (*x509.Certificate, error) {
	return s.certify(caTemplate(root, "Mayfly issuer", key, 0), now, notAfter)
}

// CertifyListener signs the certificate of the CA's own TLS listener.
func (s Signer) CertifyListener(
	hosts []string, key crypto.PublicKey, now, notAfter time.Time,
) (*x509.Certificate, error) {
	template := serverTemplate("Mayfly CA", hosts)
	template.PublicKey = key
	return s.certify(template, now, notAfter)
}

// CrossSign certifies another root, so that a client which trusts only the signer's root accepts that one too.
func (s Signer) CrossSign(name RootName, other *x509.Certificate, now, notAfter time.Time) (*x509.Certificate, error) {
	template := caTemplate(name, "", other.PublicKey, 0)
	template.RawSubject = other.RawSubject
	template.SubjectKeyId = other.SubjectKeyId
	return s.certify(template, now, notAfter)
}

func (s Signer) certificate() *x509.Certificate { return cmp.Or(s.Intermediate, s.Root.Certificate) }

// limit returns notAfter, or the end of the signer's own certificate if that comes first.
func (s Signer) limit(notAfter time.Time) time.Time {
	// A root that is signing itself has no end yet.
	if end := s.certificate().NotAfter; !end.IsZero() && end.Before(notAfter) {
		return end
	}
	return notAfter
}

// certify gives the template a validity, and a serial unless it has one, and signs it.
func (s Signer) certify(template *x509.Certificate, now, notAfter time.Time) (*x509.Certificate, error) {
	if template.SerialNumber == nil {
		template.SerialNumber = newX509Serial(now)
	}
	template.NotBefore = now.Add(-Backdate)
	template.NotAfter = s.limit(notAfter)
	cas := softcas.SoftCAS{CertificateChain: []*x509.Certificate{s.certificate()}, Signer: s.Key}
	request := &apiv1.CreateCertificateRequest{Template: template, Lifetime: notAfter.Sub(now)}
	signed, err := cas.CreateCertificate(request)
	if err != nil {
		return nil, err
	}
	return signed.Certificate, nil
}

// newX509Serial is for all but agents' certificates. It has 6 bytes of time and 12 random bytes.
// The first digit is always 4, so every tool prints the same 36 digits, with no sign and no leading zero.
func newX509Serial(now time.Time) *big.Int {
	var b [18]byte
	binary.BigEndian.PutUint64(b[:], uint64(now.UnixMilli())<<16)
	b[0] = 0x40 | b[0]&0x0f
	_, _ = rand.Read(b[6:]) // It never fails.
	return new(big.Int).SetBytes(b[:])
}

// caTemplate describes a CA certificate. Its subject ends in a random word, because verifiers confuse CAs that
// share a subject.
func caTemplate(name RootName, title string, key crypto.PublicKey, maxPathLen int) *x509.Certificate {
	commonName := title + " " + strings.ToLower(rand.Text())
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"Mayfly"}, CommonName: commonName},
		PublicKey:             key,
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLen:            maxPathLen,
		MaxPathLenZero:        maxPathLen == 0,
	}
	if name.Destination != "" {
		template.Subject.OrganizationalUnit = []string{name.Destination}
	}
	if name.ForClients {
		template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	}
	return template
}
