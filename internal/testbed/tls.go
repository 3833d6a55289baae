package testbed

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"time"

	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
)

// A ServerCert is a self-signed certificate for a server on loopback.
type ServerCert struct {
	CertFile, KeyFile string
	Pair              tls.Certificate
	Roots             *x509.CertPool
}

// NewServerCert writes server.pem and server.key to dir.
func NewServerCert(t TB, dir string) ServerCert {
	t.Helper()
	key := Must(pemkey.GenerateP256())(t)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test server"}, DNSNames: []string{"localhost", "*.test"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore:   time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	certPEM := pemkey.Certificates(Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))(t))
	keyPEM := Must(pemkey.Encode(key))(t)
	return ServerCert{
		CertFile: Write(t, dir, "server.pem", certPEM), KeyFile: Write(t, dir, "server.key", keyPEM),
		Pair: Must(tls.X509KeyPair(certPEM, keyPEM))(t), Roots: Pool(t, string(certPEM)),
	}
}

// Pool returns a pool of the certificates in a PEM text.
func Pool(t TB, pem string) *x509.CertPool {
	t.Helper()
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM([]byte(pem)) {
		t.Fatalf("no certificate in %q", pem)
	}
	return pool
}
