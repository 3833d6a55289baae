package engine

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"net/url"
	"strings"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

const serverCertTTL = protocol.HostTTL

// serverCert is the CA's own certificate, with the roots that it was made for.
type serverCert struct {
	tls.Certificate

	active *loadedRoot
	roots  string
	pins   []string
}

// ServerCertificate returns the certificate for the CA's listener. Its key
// exists only in memory, and its chain has the roots, so that a client with no
// more than a pin can check it.
func (c *CA) ServerCertificate() *tls.Certificate { return &c.serverCert.Load().Certificate }

// Roots returns the roots of that certificate, in PEM and as pins.
func (c *CA) Roots() (pem string, pins []string) {
	s := c.serverCert.Load()
	return s.roots, s.pins
}

// renewServerCertificate renews the certificate at half life, and whenever its roots change.
func (c *CA) renewServerCertificate(ctx context.Context) error {
	c.serverCertMu.Lock()
	defer c.serverCertMu.Unlock()
	v, err := c.current(ctx)
	if err != nil {
		return err
	}
	own, now := v.own(), c.now()
	if s := c.serverCert.Load(); s != nil && s.active == own.active && s.roots == own.trustFile() && !due(s.Leaf, serverCertTTL, now) {
		return nil
	}
	names := policy.Set{"localhost": true, "127.0.0.1": true}
	for address := range strings.SplitSeq(c.address, ",") {
		host, _, err := net.SplitHostPort(address)
		if err != nil {
			return err
		}
		names[host] = true
	}
	if u, err := url.Parse(c.url); err == nil && u.Hostname() != "" {
		names[u.Hostname()] = true
	}
	leaf, err := c.certifyNewKey(ctx, own.active, serverTemplate("Mayfly CA", names.Sorted()), now, serverCertTTL)
	if err != nil {
		return err
	}
	s := &serverCert{active: own.active, roots: own.trustFile()}
	s.Certificate = tls.Certificate{Certificate: [][]byte{leaf.cert.Raw}, PrivateKey: leaf.key, Leaf: leaf.cert}
	for _, r := range own.trusted {
		if old := own.In(rotation.Retiring); old != nil && old.Number == r.number {
			// The old root vouches for the new, for homes that have yet to hear of it.
			by, err := c.rootAsIssuer(ctx, r)
			if err != nil {
				return err
			}
			bridge := caTemplate(own.Authority, "", own.active.key.Public, 0)
			bridge.RawSubject, bridge.SubjectKeyId = own.active.cert.RawSubject, own.active.cert.SubjectKeyId
			if bridge, err = by.sign(bridge, now, leaf.cert.NotAfter); err != nil {
				return err
			}
			s.Certificate.Certificate = append(s.Certificate.Certificate, bridge.Raw)
		}
		s.Certificate.Certificate, s.pins = append(s.Certificate.Certificate, r.cert.Raw), append(s.pins, ca.Fingerprint(r.cert.Raw))
	}
	c.serverCert.Store(s)
	return nil
}

func serverTemplate(commonName string, hosts []string) *x509.Certificate {
	t := leafTemplate(pkix.Name{CommonName: commonName}, x509.ExtKeyUsageServerAuth)
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			t.IPAddresses = append(t.IPAddresses, ip)
		} else {
			t.DNSNames = append(t.DNSNames, host)
		}
	}
	return t
}
