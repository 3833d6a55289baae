package ca

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"slices"
	"time"
)

const serverCertTTL = 24 * time.Hour

// ServerCertificate returns the certificate for the CA's listener. Its key
// exists only in memory, and its chain ends in the root, so that a client with
// no more than a pin can check it.
func (c *CA) ServerCertificate() *tls.Certificate { return c.serverCert.Load() }

// Roots returns the roots of that certificate, in PEM and as pins.
func (c *CA) Roots() (pem string, pins []string) {
	own := c.view.Load().own()
	return own.trustFile(), own.pins()
}

func (c *CA) renewServerCertificate(ctx context.Context, own *authority) error {
	host, _, err := net.SplitHostPort(c.address)
	if err != nil {
		return err
	}
	template := serverTemplate("Mayfly CA", slices.Compact([]string{"localhost", host, "127.0.0.1"}))
	made, err := c.certifyNewKey(ctx, own.active, template, c.now(), serverCertTTL)
	if err != nil {
		return err
	}
	c.serverCert.Store(&tls.Certificate{Certificate: [][]byte{made.cert.Raw, own.active.cert.Raw}, PrivateKey: made.key, Leaf: made.cert})
	return nil
}

func serverTemplate(commonName string, hosts []string) *x509.Certificate {
	t := &x509.Certificate{
		Subject:               pkix.Name{CommonName: commonName},
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			t.IPAddresses = append(t.IPAddresses, ip)
		} else {
			t.DNSNames = append(t.DNSNames, host)
		}
	}
	return t
}
