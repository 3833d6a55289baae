package pki

import "crypto"

// An Algorithm is the type of a root key.
type Algorithm string

// These are the algorithms, by their names in Vault's Transit engine.
const (
	P256    Algorithm = "ecdsa-p256"
	Ed25519 Algorithm = "ed25519"
)

// A Key names one version of a private key that the key folder or Vault holds.
type Key struct {
	// Name is the key's name in the key folder or in Vault.
	Name string
	// Version tells apart the keys that have had this name.
	Version int
	// Public is the public half of the key.
	Public crypto.PublicKey
}
