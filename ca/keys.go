package ca

import (
	"context"
	"crypto"
	"errors"
	"io"
)

// An Algorithm is the type of a root key.
type Algorithm string

// The algorithms, by their names in Vault's Transit engine.
const (
	P256    Algorithm = "ecdsa-p256"
	Ed25519 Algorithm = "ed25519"
)

// A Key names one version of one key of a [KeyHolder].
type Key struct {
	Name    string
	Version int
	Public  crypto.PublicKey
}

// ErrKeyMissing is among the causes of a [KeyHolder]'s error if the holder answered, and does not have the key.
// An outage never gives it. A holder that is not the deployment's own does.
var ErrKeyMissing = errors.New("the key is missing")

// ReplaceKeyHint ends the hint of an error whose cause is [ErrKeyMissing].
const ReplaceKeyHint = "if the key is gone for good, replace it with `mayfly rotate DESTINATION --compromised` " +
	"or, if it is the CA's own, `mayfly serve --replace-unsafe-root`"

// A KeyHolder keeps root keys and signs with them. Its errors are an [Error]
// with the reason [KeysUnavailable] or [RootUnsafe].
type KeyHolder interface {
	// Create makes a key under a name that was never used.
	Create(ctx context.Context, name string, alg Algorithm) (Key, error)
	// Check fails unless the holder has this very key and keeps it to itself.
	Check(ctx context.Context, key Key) error
	// Sign returns a signature that key.Public verifies: ASN.1 over a SHA-256
	// digest for P-256, and 64 bytes over a whole message for Ed25519.
	Sign(ctx context.Context, key Key, message []byte) ([]byte, error)
	// ReadMark returns what was last left beside the keys, or nil if nothing was.
	// Where it can tell that a deployment's keys are there all the same, it returns "{}".
	ReadMark(ctx context.Context) ([]byte, error)
	WriteMark(ctx context.Context, mark []byte) error
	// Warning returns what will make signing fail later if nobody acts, or nil.
	Warning() error
	// String says where the keys are.
	String() string
}

// heldKey is a holder's key as a crypto.Signer, for the length of one request.
type heldKey struct {
	ctx    context.Context //nolint:containedctx // crypto.Signer has no place for one.
	holder KeyHolder
	key    Key
}

func (k heldKey) Public() crypto.PublicKey { return k.key.Public }

func (k heldKey) Sign(_ io.Reader, message []byte, _ crypto.SignerOpts) ([]byte, error) {
	return k.holder.Sign(k.ctx, k.key, message)
}
