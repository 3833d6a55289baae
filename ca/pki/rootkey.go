package pki

import "crypto"

// An Algorithm is the type of a root key.
type Algorithm string

// The algorithms, by their names in Vault's Transit engine.
const (
	P256    Algorithm = "ecdsa-p256"
	Ed25519 Algorithm = "ed25519"
)

// A Key names one version of one key of a [Holder].
type Key struct {
	Name    string
	Version int
	Public  crypto.PublicKey
}
