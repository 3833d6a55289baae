package rotation

import (
	"crypto/x509"
	"slices"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca/pki"
)

// A Purpose says whom an authority certifies.
type Purpose string

// These are the purposes.
const (
	ForCA      Purpose = "ca"      // The authority certifies the CA's own TLS listeners.
	ForClients Purpose = "clients" // The authority certifies the agents that reach one destination.
	ForHosts   Purpose = "hosts"   // The authority certifies one destination's servers. It is made when a guard asks.
)

// An Authority is the succession of roots that serve one purpose, for one destination or for the CA itself.
type Authority struct {
	// ID is random, so a destination that is removed and added again gets new roots.
	ID string
	// Purpose says whom the roots certify.
	Purpose Purpose
	// Destination is the destination's name, or "" for the CA's own authority.
	Destination string
	// Kind is the sort of credential that the roots sign.
	Kind pki.Kind
	// Removed means that the destination has left the policy.
	Removed bool
	// Automatic means that the CA takes the next steps of the rotation by itself.
	Automatic bool
	// ETag is random, and is replaced at each change of the authority.
	ETag string
	// Generations lists the roots, oldest first.
	Generations []Generation
}

// A Generation is one root of an authority.
type Generation struct {
	// Number is higher for each new root of the authority.
	Number int
	// State is the root's place in a rotation.
	State State
	// Since is when the root entered that state.
	Since time.Time
	// CreatedAt is when the root was made.
	CreatedAt time.Time
	// Key names the root's key in the key folder or in Vault.
	Key pki.Key
	// Certificate is the self-signed certificate of an X.509 root, in DER. Other kinds have none.
	Certificate []byte
	// LastExpiry is when the last credential under this root expires. The store keeps it current. The CA's snapshot in
	// memory has it only for a root that no longer signs.
	LastExpiry time.Time
	// KnownAt is when every party that must trust a host root or a JWT key will have learned of it.
	KnownAt time.Time
}

// ExpiresAt returns when the root's certificate expires. It returns the zero time for an SSH or JWT root, which has
// no certificate and never expires.
func (g *Generation) ExpiresAt() time.Time {
	if cert, err := x509.ParseCertificate(g.Certificate); err == nil {
		return cert.NotAfter
	}
	return time.Time{}
}

// String returns the authority's name for use in messages.
func (a *Authority) String() string {
	switch a.Purpose {
	case ForCA:
		return "the CA's own TLS"
	case ForHosts:
		return a.Destination + "'s hosts"
	default:
		return a.Destination
	}
}

// In returns the first generation that is in the state, or nil.
func (a *Authority) In(state State) *Generation {
	if i := slices.IndexFunc(a.Generations, func(g Generation) bool { return g.State == state }); i >= 0 {
		return &a.Generations[i]
	}
	return nil
}

// RootName returns the name of one of the authority's roots.
func (a *Authority) RootName(generation int) pki.RootName {
	return pki.RootName{
		Purpose:     string(a.Purpose),
		Destination: a.Destination,
		Generation:  generation,
		ForClients:  a.Purpose == ForClients,
	}
}

// Command returns the command line with which an operator takes a step.
func (a *Authority) Command(step Step) string {
	var target string
	switch a.Purpose {
	case ForCA:
		target = "--ca"
	case ForClients:
		target = a.Destination
	case ForHosts:
		target = a.Destination + " --hosts"
	}
	return strings.TrimSpace("mayfly rotate " + target + " " + string(step))
}
