package pki

import (
	"cmp"
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"net/url"
	"strings"
	"time"
)

type x509Profile struct{}

func (x509Profile) Traits() Traits {
	return Traits{
		RootAlgorithm: P256, Intermediates: true, Guarded: true, ServerTLS: true,
		NeedsKey: true, HasLogin: true,
	}
}

func (x509Profile) CertifyRoot(name RootName, key crypto.Signer, now time.Time) ([]byte, error) {
	template := caTemplate(name, fmt.Sprint(RootTitle(name.Purpose), " ", name.Generation), key.Public(), 1)
	self := Signer{Root: &Root{Certificate: template}, Key: key}
	cert, err := self.certify(template, now, now.Add(rootTTL))
	if err != nil {
		return nil, err
	}
	return cert.Raw, nil
}

func (x509Profile) LoadRoot(_ RootName, _ crypto.PublicKey, certificate []byte) (*Root, error) {
	cert, err := x509.ParseCertificate(certificate)
	if err != nil {
		return nil, err
	}
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	return &Root{Text: string(text), Certificate: cert}, nil
}

func (x509Profile) TrustFile(roots []*Root) string { return strings.Join(texts(roots), "") }

func (p x509Profile) HostTrust(servers Servers, hostRoots []*Root) string {
	return p.TrustFile(hostRoots) + servers.ServerCA
}

func (x509Profile) Sign(by Signer, leaf *Leaf) (*Signed, error) {
	serial, ok := new(big.Int).SetString(leaf.Serial, 16)
	if !ok {
		return nil, fmt.Errorf("the serial %q is not hex", leaf.Serial)
	}
	subject := pkix.Name{CommonName: cmp.Or(leaf.Login, leaf.Agent), OrganizationalUnit: []string{leaf.Destination}}
	template := leafTemplate(subject, x509.ExtKeyUsageClientAuth)
	template.SerialNumber = serial
	// SPIFFE verifiers refuse a certificate that has more than one URI.
	template.URIs = []*url.URL{leaf.spiffeID()}
	return by.signLeaf(template, leaf.Key, leaf.IssuedAt, leaf.ExpiresAt)
}

func (x509Profile) SignHost(by Signer, host *Host) (*Signed, error) {
	return by.signLeaf(serverTemplate(host.Destination, host.Names), host.Key, host.IssuedAt, host.ExpiresAt)
}

func (s Signer) signLeaf(template *x509.Certificate, key PublicKey, now, notAfter time.Time) (*Signed, error) {
	notAfter = s.limit(notAfter)
	if notAfter.Sub(now) < time.Second {
		return nil, s.Root.ErrExpired()
	}
	id := sha256.Sum256(key.der)
	template.PublicKey = key.key
	template.SubjectKeyId = id[:20]
	leaf, err := s.certify(template, now, notAfter)
	if err != nil {
		return nil, err
	}
	signed := &Signed{Serial: leaf.SerialNumber.Text(16), ExpiresAt: notAfter, Chain: [][]byte{leaf.Raw}}
	if s.Intermediate != nil {
		signed.Chain = append(signed.Chain, s.Intermediate.Raw)
	}
	return signed, nil
}

func leafTemplate(subject pkix.Name, use x509.ExtKeyUsage) *x509.Certificate {
	return &x509.Certificate{
		Subject:               subject,
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{use},
		BasicConstraintsValid: true,
	}
}

func serverTemplate(commonName string, hosts []string) *x509.Certificate {
	template := leafTemplate(pkix.Name{CommonName: commonName}, x509.ExtKeyUsageServerAuth)
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return template
}

func texts(roots []*Root) []string {
	list := make([]string, len(roots))
	for i, root := range roots {
		list[i] = root.Text
	}
	return list
}
