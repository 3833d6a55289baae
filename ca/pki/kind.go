// Package pki reads keys and CSRs, and builds X.509, SSH and JWT credentials. It does no I/O of its own.
//
// Each kind of destination has a [Profile], which holds its logic for roots and signing.
// docs/architecture.md lists the steps for adding a kind.
package pki

import (
	"crypto"
	"crypto/x509"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

// A Kind is a sort of destination. It decides which credential, if any, the destination takes.
type Kind string

// These are the kinds.
const (
	X509 Kind = "x509"
	SSH  Kind = "ssh"
	JWT  Kind = "jwt"
)

var profiles = map[Kind]Profile{X509: x509Profile{}, SSH: sshProfile{}, JWT: jwtProfile{}}

// Kinds returns every kind, in the order in which the docs list them.
func Kinds() []Kind { return []Kind{X509, SSH, JWT} }

// Profile returns the kind's behaviour, or an error if this release does not know the kind.
func (k Kind) Profile() (Profile, error) {
	profile, known := profiles[k]
	if !known {
		return nil, ca.Errorf(ca.PolicyUnsupported, "this release does not know destinations of kind %.40q", k).
			WithHint("upgrade this program to the CA's release")
	}
	return profile, nil
}

// Traits returns the traits of the kind's profile. An unknown kind has none.
func (k Kind) Traits() Traits {
	if profile, known := profiles[k]; known {
		return profile.Traits()
	}
	return Traits{}
}

// A Profile is how one kind makes its roots and signs. Only Traits and HostTrust are called for a kind with no root.
type Profile interface {
	// Traits returns the facts about the kind.
	Traits() Traits
	// CertifyRoot returns the self-signed certificate of a new root, or nil if the kind's roots are bare keys.
	CertifyRoot(name RootName, key crypto.Signer, now time.Time) ([]byte, error)
	// LoadRoot prepares a stored root for use.
	LoadRoot(name RootName, key crypto.PublicKey, certificate []byte) (*Root, error)
	// TrustFile returns roots in the form that a destination's servers read.
	TrustFile(roots []*Root) string
	// HostTrust returns what a client verifies the destination's servers against, given their host roots.
	HostTrust(servers Servers, hostRoots []*Root) string
	// Sign builds an agent's credential.
	Sign(by Signer, leaf *Leaf) (*Signed, error)
	// SignHost builds a server's host certificate.
	SignHost(by Signer, host *Host) (*Signed, error)
}

// Traits are the facts about a kind on which other packages branch.
type Traits struct {
	// RootAlgorithm is that of the kind's root keys. It is "" for a kind whose destinations have no root.
	RootAlgorithm Algorithm
	// Intermediates means that an intermediate in the CA's memory can sign in the root's place.
	Intermediates bool
	// PublishedRoots means that verifiers fetch the roots from the CA and cache them, so a new root has to wait.
	// The destination then has an issuer URL, and the policy must give it an audience.
	PublishedRoots bool
	// Guarded means that a guard can keep a server's roots, enforce revocations and fetch host certificates.
	Guarded bool
	// ServerTLS means that the destination's servers speak TLS. If it is false, the policy's loader
	// and the broker take them for SSH servers.
	ServerTLS bool

	// NeedsKey means that the credential certifies a key of the agent's. Otherwise it is a bearer token.
	NeedsKey bool
	// HasLogin means that the credential names an account.
	HasLogin bool
	// HasOptions means that the credential can carry a forced command, extensions and source addresses.
	HasOptions bool
	// ShortSerials means that a serial is a 64-bit number written in decimal, with no room for random digits.
	ShortSerials bool
}

// HasRoot reports whether each destination of the kind has a root of its own.
func (t Traits) HasRoot() bool { return t.RootAlgorithm != "" }

// A RootName says what a root is for. It goes into the root's subject or comment.
type RootName struct {
	Purpose     string // "ca", "clients" or "hosts".
	Destination string // "" for the CA's own root.
	Generation  int    // the root's number in its authority.
	ForClients  bool   // The root certifies clients if this is true, and otherwise servers.
}

// A Root is the public half of a root, ready for use.
type Root struct {
	Text        string            // the root's part of a trust file.
	Certificate *x509.Certificate // Only an X.509 root has a certificate.
	keyID       string            // This goes in a JWT's header.
}

// Servers is what the policy says of a destination's servers.
type Servers struct {
	Hosts    []string // the names or addresses of the servers.
	Port     int      // 0 if the policy gives no port.
	ServerCA string   // This holds, in PEM, the certificates that vouch for TLS servers.
	HostKeys []string // the keys of SSH servers, as lines of a .pub file.
}
