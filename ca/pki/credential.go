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
	Root         *Root             // the root that verifiers trust.
	Intermediate *x509.Certificate // nil if Key is the root's own key.
	Key          crypto.Signer     // This key signs the credential.
}

// A Leaf is all that goes into an agent's credential. Each kind uses the fields that it can carry.
type Leaf struct {
	TrustDomain, Agent, Session string    // These make up the SPIFFE ID.
	Destination                 string    // This names the destination that the credential opens.
	Serial                      string    // decimal or hex; see [Traits.ShortSerials].
	IssuedAt, ExpiresAt         time.Time // The credential is valid from [Backdate] before IssuedAt.

	Key   PublicKey // the agent's key, which a certificate certifies.
	Login string    // the SSH principal or the X.509 common name.

	Command       string   // an SSH certificate's forced command.
	Extensions    []string // an SSH certificate's extensions.
	SourceAddress []string // the networks from which sshd accepts an SSH certificate.

	Issuer, Audience string         // a JWT's iss and aud claims.
	Params           map[string]any // the values of the grant's parameters, which a JWT carries.
}

func (l *Leaf) spiffeID() *url.URL {
	return &url.URL{Scheme: "spiffe", Host: l.TrustDomain, Path: "/agent/" + l.Agent + "/session/" + l.Session}
}

// A Host is all that goes into a server's host certificate.
type Host struct {
	Destination         string    // This names the server's destination.
	Names               []string  // the names to certify. The first is the guard's name.
	Key                 PublicKey // the server's key.
	IssuedAt, ExpiresAt time.Time // The certificate is valid from [Backdate] before IssuedAt.
}

// Signed is a finished credential. It has one of Chain, SSH and JWT.
type Signed struct {
	Serial    string    // the serial by which the credential can be revoked.
	ExpiresAt time.Time // earlier than was asked if the signer's certificate expires first.

	Chain  [][]byte // an X.509 leaf, then the intermediate if there is one, in DER.
	SSH    []byte   // an SSH certificate in wire format.
	JWT    string   // a JWT in compact form.
	Claims []byte   // the JWT's payload, which [SignClaims] can sign again.
}
