package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"strings"

	"filippo.io/edwards25519"

	"github.com/mayfly-ca/mayfly/ca"
)

const callerKeyPrefix = "mfpub_"

// A PublicKey is a key of a type and strength that Mayfly accepts.
type PublicKey struct {
	key crypto.PublicKey
	der []byte
}

// NewPublicKey accepts P-256, P-384, Ed25519, and RSA of 2048 to 4096 bits.
func NewPublicKey(key crypto.PublicKey) (PublicKey, error) {
	var unfit string
	switch k := key.(type) {
	case ed25519.PublicKey:
		// Anyone can sign for a point of small order, such as the key of all zeros.
		if p, err := new(edwards25519.Point).SetBytes(k); err != nil || p.MultByCofactor(p).Equal(edwards25519.NewIdentityPoint()) == 1 {
			unfit = "not a valid Ed25519 key"
		}
	case *ecdsa.PublicKey:
		if k.Curve != elliptic.P256() && k.Curve != elliptic.P384() {
			unfit = "on the curve " + k.Params().Name
		}
	case *rsa.PublicKey:
		if bits := k.N.BitLen(); bits < 2048 || bits > 4096 {
			unfit = fmt.Sprintf("RSA of %d bits", bits)
		} else if k.E < 3 || k.E%2 == 0 || k.N.Bit(0) == 0 {
			unfit = "not a valid RSA key"
		}
	default:
		unfit = unsupportedType
	}
	if unfit != "" {
		return PublicKey{}, unfitKey(unfit)
	}
	der, err := x509.MarshalPKIXPublicKey(key)
	return PublicKey{key, der}, err
}

const unsupportedType = "of an unsupported type, such as DSA, Ed448, X25519 or RSA-PSS"

func unfitKey(why string) error {
	return ca.Errorf(ca.BadKey, "the key is %s", why).WithHint("use P-256, P-384, Ed25519, or RSA of 2048 to 4096 bits")
}

// Key returns the key as package crypto knows it.
func (k PublicKey) Key() crypto.PublicKey { return k.key }

// DER returns the key's SubjectPublicKeyInfo.
func (k PublicKey) DER() []byte { return k.der }

// Fingerprint returns what the CA knows the key by.
func (k PublicKey) Fingerprint() string { return ca.Fingerprint(k.der) }

// String returns the key as one word, the form that the policy and the
// configuration take for a caller.
func (k PublicKey) String() string {
	return callerKeyPrefix + base64.RawURLEncoding.EncodeToString(k.der)
}

// ParseCallerKey reads the form that [PublicKey.TypeString] writes.
func ParseCallerKey(s string) (PublicKey, error) {
	encoded, ok := strings.CutPrefix(s, callerKeyPrefix)
	der, err := base64.RawURLEncoding.DecodeString(encoded)
	if ok && err == nil {
		if key, err := x509.ParsePKIXPublicKey(der); err == nil {
			return NewPublicKey(key)
		}
	}
	return PublicKey{}, ca.Errorf(ca.BadKey, "this is not a caller's public key").
		WithHint("paste the whole word that `mayfly keygen` prints, which starts with %s", callerKeyPrefix)
}
