// Package keys says what the CA needs from the place that holds its root keys.
// Packages filekeys and vault are the two implementations.
package keys

import (
	"context"
	"errors"

	"github.com/mayfly-ca/mayfly/ca/pki"
)

// ErrMissing is among the causes of a [Holder]'s error if the holder answered, and does not have the key.
// An outage never gives this error. A wrong folder or mount does.
var ErrMissing = errors.New("the key is missing")

// ReplaceHint ends the hint of an error whose cause is [ErrMissing].
const ReplaceHint = "if the key is gone for good, replace it with `mayfly rotate DESTINATION --compromised` " +
	"or, if it is the CA's own, `mayfly serve --replace-unsafe-root`"

// A Holder keeps root keys and signs with them. Its errors have the reason KEYS_UNAVAILABLE or ROOT_UNSAFE.
type Holder interface {
	// Create makes a key under a name that was never used.
	Create(ctx context.Context, name string, alg pki.Algorithm) (pki.Key, error)
	// Check fails unless the holder has this very key, and the key cannot be exported.
	Check(ctx context.Context, key pki.Key) error
	// Sign returns a signature that key.Public verifies: ASN.1 over a SHA-256
	// digest for P-256, and 64 bytes over a whole message for Ed25519.
	Sign(ctx context.Context, key pki.Key, message []byte) ([]byte, error)
	// Warning returns what will make signing fail later if nobody acts, or nil.
	Warning() error
	// String says where the keys are.
	String() string
}

// A WitnessStore keeps the witness: the ledger's latest checkpoint, stored outside the database,
// by which the CA notices that the database was restored from a backup.
type WitnessStore interface {
	// ReadWitness returns what was last written, or nil if nothing was.
	// If nothing was written but the store can tell that a deployment's keys exist, it returns "{}".
	ReadWitness(ctx context.Context) ([]byte, error)
	WriteWitness(ctx context.Context, witness []byte) error
}
