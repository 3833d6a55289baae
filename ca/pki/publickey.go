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

// NewPublicKey accepts P-256, P-384, Ed25519, and RSA of 2048 to 4096 bits. For any other key it returns an error of
// reason [ca.BadKey].
func NewPublicKey(key crypto.PublicKey) (PublicKey, error) {
	if err := checkKey(key); err != nil {
		return PublicKey{}, err
	}
	der, err := x509.MarshalPKIXPublicKey(key)
	return PublicKey{key: key, der: der}, err
}

func checkKey(key crypto.PublicKey) error {
	switch k := key.(type) {
	case ed25519.PublicKey:
		// Anyone can sign for a point of small order, such as the key of all zeros.
		point, err := new(edwards25519.Point).SetBytes(k)
		if err != nil || point.MultByCofactor(point).Equal(edwards25519.NewIdentityPoint()) == 1 {
			return unacceptableKey("not a valid Ed25519 key")
		}
	case *ecdsa.PublicKey:
		if k.Curve != elliptic.P256() && k.Curve != elliptic.P384() {
			return unacceptableKey("on the curve " + k.Params().Name)
		}
	case *rsa.PublicKey:
		if bits := k.N.BitLen(); bits < 2048 || bits > 4096 {
			return unacceptableKey(fmt.Sprintf("RSA of %d bits", bits))
		}
		if k.E < 3 || k.E%2 == 0 || k.N.Bit(0) == 0 {
			return unacceptableKey("not a valid RSA key")
		}
	default:
		return unacceptableKey(unsupportedType)
	}
	return nil
}

const unsupportedType = "of an unsupported type, such as DSA, Ed448, X25519 or RSA-PSS"

func unacceptableKey(why string) error {
	return ca.Errorf(ca.BadKey, "the key is %s", why).WithHint("use P-256, P-384, Ed25519, or RSA of 2048 to 4096 bits")
}

// Key returns the key as one of the standard library's types.
func (k PublicKey) Key() crypto.PublicKey { return k.key }

// DER returns the key's SubjectPublicKeyInfo.
func (k PublicKey) DER() []byte { return k.der }

// Fingerprint returns the SHA-256 of the key's DER, by which the CA identifies the key.
func (k PublicKey) Fingerprint() string { return ca.Fingerprint(k.der) }

// String returns the key as one word, the form that the policy and the
// configuration take for a caller.
func (k PublicKey) String() string {
	return callerKeyPrefix + base64.RawURLEncoding.EncodeToString(k.der)
}

// ParseCallerKey reads the form that [PublicKey.String] writes.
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
