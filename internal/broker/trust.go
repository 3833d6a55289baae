package broker

import (
	"crypto/x509"
	"slices"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca"
)

// A trust is how a destination's servers are known. None is ever trusted on first use.
type trust struct {
	roots *x509.CertPool // nil for the system's

	keys        []ssh.PublicKey
	authorities bool // the keys sign host certificates, and are not the hosts' own
}

// parseTrust reads the CA's host_trust. What it cannot read admits nobody.
func parseTrust(kind ca.Kind, text string) *trust {
	t := &trust{}
	if kind != ca.SSH && text != "" {
		t.roots = x509.NewCertPool()
		t.roots.AppendCertsFromPEM([]byte(text))
		return t
	}
	for rest := []byte(text); ; {
		marker, _, key, _, more, err := ssh.ParseKnownHosts(rest)
		if err != nil {
			return t
		}
		t.authorities, rest = marker == "cert-authority", more
		if !t.has(key) {
			t.keys = append(t.keys, key)
		}
	}
}

func (t *trust) has(key ssh.PublicKey) bool {
	return slices.ContainsFunc(t.keys, func(known ssh.PublicKey) bool { return sameKey(known, key) })
}

func sameKey(a, b ssh.PublicKey) bool { return slices.Equal(a.Marshal(), b.Marshal()) }

// admits reports whether an SSH server's key is that of the host or, for "", of any of the destination's.
func (r *route) admits(key ssh.PublicKey, host string) bool {
	t := r.trust()
	cert, certified := key.(*ssh.Certificate)
	switch {
	case !certified:
		return !t.authorities && t.has(key)
	case !t.authorities:
		return t.has(cert.Key)
	}
	return cert.CertType == ssh.HostCert && t.has(cert.SignatureKey) && slices.ContainsFunc(cert.ValidPrincipals, func(name string) bool {
		_, err := r.pickHost(name)
		return err == nil && (host == "" || host == name) && new(ssh.CertChecker).CheckCert(name, cert) == nil
	})
}
