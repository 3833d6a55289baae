package client

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"

	"github.com/mayfly-ca/mayfly/ca"
)

// verify accepts a server whose certificate leads to a pinned root. That root
// signs for this CA's servers and nothing else, so the host name adds nothing,
// and the CA can be reached by any route.
func (c *Client) verify(state tls.ConnectionState) error {
	err := verifyAgainst(*c.pins.Load(), state)
	// The home may have been pinned again while this process ran.
	if err != nil && c.home != "" {
		if stored, _ := c.home.Server(); verifyAgainst(stored.Pins, state) == nil {
			c.pins.Store(&stored.Pins)
			return nil
		}
	}
	return err
}

func verifyAgainst(pins []string, state tls.ConnectionState) error {
	roots, others, pinned := x509.NewCertPool(), x509.NewCertPool(), false
	for _, cert := range state.PeerCertificates[1:] {
		if slices.Contains(pins, ca.Fingerprint(cert.Raw)) {
			roots.AddCert(cert)
			pinned = true
		} else {
			others.AddCert(cert) // During a rotation, the old root's word for the new.
		}
	}
	if !pinned {
		return errors.New("the server's root is not pinned")
	}
	_, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: others})
	return err
}

// refreshPins takes the pins that the CA sent over the pinned connection in
// place of the old, so that a new root is learnt and a retired one forgotten.
func (c *Client) refreshPins(current []string) {
	old := c.pins.Load()
	if len(current) == 0 || slices.Equal(current, *old) {
		return
	}
	if c.pins.CompareAndSwap(old, &current) && c.home != "" {
		c.home.ReplacePins(*old, current)
	}
}
