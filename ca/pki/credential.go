package pki

import (
	"crypto"
	"crypto/x509"
	"net/url"
	"time"
)

// Backdate moves the start of every credential, for verifiers whose clock is behind. It never moves the end.
const Backdate = 30 * time.Second

// A Signer is a root's key, or the key of an intermediate under that root.
type Signer struct {
	Root         *Root
	Intermediate *x509.Certificate // nil if Key is the root's own
	Key          crypto.Signer
}

// A Leaf is all that goes into an agent's credential. Each kind uses the fields that it can carry.
type Leaf struct {
	TrustDomain, Agent, Session string
	Destination                 string
	Serial                      string // decimal or hex; see [Traits]
	IssuedAt, ExpiresAt         time.Time

	Key   PublicKey
	Login string

	// These are the options of an SSH certificate.
	Command       string
	Extensions    []string
	SourceAddress []string

	// These are claims of a JWT.
	Issuer, Audience string
	Params           map[string]any
}

func (l *Leaf) spiffeID() *url.URL {
	return &url.URL{Scheme: "spiffe", Host: l.TrustDomain, Path: "/agent/" + l.Agent + "/session/" + l.Session}
}

// A Host is all that goes into a server's host certificate.
type Host struct {
	Destination         string
	Names               []string // the first is the guard's name
	Key                 PublicKey
	IssuedAt, ExpiresAt time.Time
}

// Signed is a finished credential. It has one of Chain, SSH and JWT.
type Signed struct {
	Serial    string
	ExpiresAt time.Time // earlier than was asked if the signer's certificate expires first

	Chain  [][]byte // the leaf, then the intermediate if there is one
	SSH    []byte   // the certificate in wire format
	JWT    string
	Claims []byte // the JWT's payload, which [SignClaims] can sign again
}
