package keys

import (
	"context"
	"errors"

	"github.com/mayfly-ca/mayfly/ca/pki"
)

// ErrMissing is among the causes of a [Holder]'s error if the holder answered, and does not have the key.
// An outage never gives it. A holder that is not the deployment's own does.
var ErrMissing = errors.New("the key is missing")

// ReplaceHint ends the hint of an error whose cause is [ErrMissing].
const ReplaceHint = "if the key is gone for good, replace it with `mayfly rotate DESTINATION --compromised` " +
	"or, if it is the CA's own, `mayfly serve --replace-unsafe-root`"

// A Holder keeps root keys and signs with them. Its errors are an [Error]
// with the reason [KeysUnavailable] or [RootUnsafe].
type Holder interface {
	// Create makes a key under a name that was never used.
	Create(ctx context.Context, name string, alg pki.Algorithm) (pki.Key, error)
	// Check fails unless the holder has this very key and keeps it to itself.
	Check(ctx context.Context, key pki.Key) error
	// Sign returns a signature that key.Public verifies: ASN.1 over a SHA-256
	// digest for P-256, and 64 bytes over a whole message for Ed25519.
	Sign(ctx context.Context, key pki.Key, message []byte) ([]byte, error)
	// ReadWitness returns what was last left beside the keys, or nil if nothing was.
	// Where it can tell that a deployment's keys are there all the same, it returns "{}".
	ReadWitness(ctx context.Context) ([]byte, error)
	WriteWitness(ctx context.Context, mark []byte) error
	// Warning returns what will make signing fail later if nobody acts, or nil.
	Warning() error
	// String says where the keys are.
	String() string
}
