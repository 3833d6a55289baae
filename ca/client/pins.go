package client

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"

	"github.com/mayfly-ca/mayfly/ca"
)

// verify accepts a server whose certificate leads to a pinned root. That root
// signs only for this CA's servers, so checking the host name would add nothing,
// and the CA can be reached at any address.
func (c *Client) verify(state tls.ConnectionState) error {
	err := verifyAgainst(*c.pins.Load(), state)
	// The home may have been given new pins while this process ran.
	if err != nil && c.home != "" {
		if stored, _ := c.home.Server(); verifyAgainst(stored.Pins, state) == nil {
			c.pins.Store(&stored.Pins)
			return nil
		}
	}
	return err
}

func verifyAgainst(pins []string, state tls.ConnectionState) error {
	roots, intermediates := x509.NewCertPool(), x509.NewCertPool()
	pinned := false
	for _, cert := range state.PeerCertificates[1:] {
		if slices.Contains(pins, ca.Fingerprint(cert.Raw)) {
			roots.AddCert(cert)
			pinned = true
		} else {
			intermediates.AddCert(cert) // During a rotation, the old root cross-signs the new root.
		}
	}
	if !pinned {
		return errors.New("the server's root is not pinned")
	}
	_, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates})
	return err
}

// refreshPins replaces the client's pins with those that the CA sent over the pinned connection,
// so that the client learns a new root and forgets a retired root.
func (c *Client) refreshPins(current []string) {
	old := c.pins.Load()
	if len(current) == 0 || slices.Equal(current, *old) {
		return
	}
	if c.pins.CompareAndSwap(old, &current) && c.home != "" {
		c.home.ReplacePins(*old, current)
	}
}
