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
	roots, pinned := x509.NewCertPool(), false
	for _, cert := range state.PeerCertificates[1:] {
		if slices.Contains(c.pins, ca.Fingerprint(cert.Raw)) {
			roots.AddCert(cert)
			pinned = true
		}
	}
	err := errors.New("the server's root is not pinned")
	if pinned {
		_, err = state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: roots})
	}
	// A certificate that is only out of date speaks of a clock, not of a stranger.
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	c.stranger.Store(err != nil && (!isInvalid || invalid.Reason != x509.Expired))
	return err
}
