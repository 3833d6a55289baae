package testbed

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"net"
	"net/url"
)

// GreedyCSR returns a CSR that asks for far more than any grant gives. Each name in it contains "evil".
func GreedyCSR(t TB, key crypto.Signer) []byte {
	isCA := Must(asn1.Marshal(struct{ IsCA bool }{true}))(t)
	anyUse := Must(asn1.Marshal([]asn1.ObjectIdentifier{{2, 5, 29, 37, 0}}))(t)
	return Must(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject:  pkix.Name{CommonName: "evil", Organization: []string{"evil"}, OrganizationalUnit: []string{"evil"}},
		DNSNames: []string{"evil.example"}, EmailAddresses: []string{"a@evil.example"},
		IPAddresses: []net.IP{{192, 0, 2, 1}},
		URIs:        []*url.URL{{Scheme: "spiffe", Host: "acme.example", Path: "/agent/evil"}},
		ExtraExtensions: []pkix.Extension{
			{Id: asn1.ObjectIdentifier{2, 5, 29, 19}, Critical: true, Value: isCA},
			{Id: asn1.ObjectIdentifier{2, 5, 29, 37}, Value: anyUse},
			{Id: asn1.ObjectIdentifier{1, 2, 3, 4}, Value: []byte("evil")},
		},
	}, key))(t)
}
