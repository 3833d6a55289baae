package broker

import (
	"bytes"
	"crypto/x509"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca/pki"
)

// A serverTrust is what a destination's servers are verified against. No server is ever trusted on first use.
type serverTrust struct {
	roots *x509.CertPool // for TLS; nil means the system's roots

	keys        []ssh.PublicKey // the SSH hosts' own keys
	authorities []ssh.PublicKey // the keys that sign SSH host certificates
}

// parseTrust reads the CA's host_trust. Text that cannot be parsed makes no server trusted.
func parseTrust(traits pki.Traits, text string) *serverTrust {
	t := &serverTrust{}
	if traits.ServerTLS && text != "" {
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
	return slices.ContainsFunc(list, func(k ssh.PublicKey) bool { return bytes.Equal(k.Marshal(), key.Marshal()) })
}

// trustsHostKey reports whether an SSH server's key identifies the host or, for "", any host of the destination.
func (r *route) trustsHostKey(key ssh.PublicKey, host string) bool {
	t := r.trust()
	cert, isCertificate := key.(*ssh.Certificate)
	if !isCertificate {
		return hasKey(t.keys, key)
	}
	if hasKey(t.keys, cert.Key) {
		return true
	}
	if cert.CertType != ssh.HostCert || !hasKey(t.authorities, cert.SignatureKey) {
		return false
	}
	return slices.ContainsFunc(cert.ValidPrincipals, func(name string) bool {
		_, err := r.pickHost(name)
		wanted := err == nil && (host == "" || host == name)
		return wanted && new(ssh.CertChecker).CheckCert(name, cert) == nil
	})
}

// hostKeyAlgorithms makes a server that has several host keys present a trusted one. Certificates come first.
func (t *serverTrust) hostKeyAlgorithms() (list []string) {
	if len(t.authorities) > 0 {
		isBareKey := func(name string) bool { return !strings.Contains(name, "-cert-") }
		list = slices.DeleteFunc(ssh.SupportedAlgorithms().HostKeys, isBareKey)
	}
	for _, key := range t.keys {
		if key.Type() == ssh.KeyAlgoRSA {
			list = append(list, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256)
		} else {
			list = append(list, key.Type())
		}
	}
	return list
}
