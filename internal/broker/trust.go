package broker

import (
	"crypto/x509"
	"slices"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca/pki"
)

// A trust is how a destination's servers are known. None is ever trusted on first use.
type trust struct {
	roots *x509.CertPool // nil for the system's

	keys        []ssh.PublicKey // the hosts' own
	authorities []ssh.PublicKey // that sign host certificates
}

// parseTrust reads the CA's host_trust. What it cannot read admits nobody.
func parseTrust(kind pki.Kind, text string) *trust {
	t := &trust{}
	if kind != pki.SSH && text != "" {
		t.roots = x509.NewCertPool()
		t.roots.AppendCertsFromPEM([]byte(text))
		return t
	}
	for rest := []byte(text); ; {
		marker, _, key, _, more, err := ssh.ParseKnownHosts(rest)
		if err != nil {
			return t
		}
		rest = more
		list := &t.keys
		if marker == "cert-authority" {
			list = &t.authorities
		}
		if !hasKey(*list, key) {
			*list = append(*list, key)
		}
	}
}

func hasKey(list []ssh.PublicKey, key ssh.PublicKey) bool {
	return slices.ContainsFunc(list, func(known ssh.PublicKey) bool { return sameKey(known, key) })
}

func sameKey(a, b ssh.PublicKey) bool { return slices.Equal(a.Marshal(), b.Marshal()) }

// admits reports whether an SSH server's key is that of the host or, for "", of any of the destination's.
func (r *route) admits(key ssh.PublicKey, host string) bool {
	t := r.trust()
	cert, certified := key.(*ssh.Certificate)
	switch {
	case !certified:
		return hasKey(t.keys, key)
	case hasKey(t.keys, cert.Key):
		return true
	}
	return cert.CertType == ssh.HostCert && hasKey(t.authorities, cert.SignatureKey) && slices.ContainsFunc(cert.ValidPrincipals, func(name string) bool {
		_, err := r.pickHost(name)
		return err == nil && (host == "" || host == name) && new(ssh.CertChecker).CheckCert(name, cert) == nil
	})
}
