package engine

import (
	"context"
	"crypto/tls"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

const serverCertTTL = protocol.HostTTL

// serverCert is the certificate of the CA's listener, with the roots that it was made for.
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

// Roots returns the roots of the listener's certificate, in PEM and as pins.
func (c *CA) Roots() (pem string, pins []string) {
	s := c.serverCert.Load()
	return s.roots, s.pins
}

// renewServerCertificate renews the certificate at half life, and whenever its roots change.
func (c *CA) renewServerCertificate(ctx context.Context) error {
	c.serverCertMu.Lock()
	defer c.serverCertMu.Unlock()
	snap, err := c.current(ctx)
	if err != nil {
		return err
	}
	own := snap.own()
	now := c.now()
	old := c.serverCert.Load()
	sameRoots := old != nil && old.active == own.active && old.roots == own.trustFile()
	if sameRoots && !dueForRenewal(old.Leaf, serverCertTTL, now) {
		return nil
	}
	cert, err := c.newServerCertificate(ctx, own, now)
	if err != nil {
		return err
	}
	c.serverCert.Store(cert)
	return nil
}

func (c *CA) newServerCertificate(ctx context.Context, own *loadedAuthority, now time.Time) (*serverCert, error) {
	names, err := c.serverNames()
	if err != nil {
		return nil, err
	}
	by, err := c.unexpiredSigner(ctx, own.active, now)
	if err != nil {
		return nil, err
	}
	key, err := pemkey.GenerateP256()
	if err != nil {
		return nil, err
	}
	leaf, err := by.CertifyListener(names, key.Public(), now, now.Add(serverCertTTL))
	if err != nil {
		return nil, err
	}
	cert := &serverCert{active: own.active, roots: own.trustFile()}
	chain := [][]byte{leaf.Raw}
	retiring := own.In(rotation.Retiring)
	for _, root := range own.trusted {
		// The old root cross-signs the new one, for homes that have pinned only the old.
		if retiring != nil && retiring.Number == root.number {
			old, err := c.rootSigner(ctx, root)
			if err != nil {
				return nil, err
			}
			cross, err := old.CrossSign(own.RootName(own.active.number), own.active.Certificate, now, leaf.NotAfter)
			if err != nil {
				return nil, err
			}
			chain = append(chain, cross.Raw)
		}
		chain = append(chain, root.Certificate.Raw)
		cert.pins = append(cert.pins, ca.Fingerprint(root.Certificate.Raw))
	}
	cert.Certificate = tls.Certificate{Certificate: chain, PrivateKey: key, Leaf: leaf}
	return cert, nil
}

// serverNames returns the names by which callers may reach the CA.
func (c *CA) serverNames() ([]string, error) {
	names := policy.Set{"localhost": true, "127.0.0.1": true}
	for address := range strings.SplitSeq(c.address, ",") {
		host, _, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		names[host] = true
	}
	if u, err := url.Parse(c.url); err == nil && u.Hostname() != "" {
		names[u.Hostname()] = true
	}
	return names.Sorted(), nil
}
