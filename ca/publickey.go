package ca

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"filippo.io/edwards25519"
	"go.step.sm/crypto/pemutil"
	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/internal/textfile"
)

// MaxKeySize is the limit on a CSR or a public key, in bytes.
const MaxKeySize = 64 << 10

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
		unfit = "of an unsupported type"
	}
	if unfit != "" {
		return PublicKey{}, Errorf(BadKey, "the key is %s", unfit).WithHint("use P-256, P-384, Ed25519, or RSA of 2048 to 4096 bits")
	}
	der, err := x509.MarshalPKIXPublicKey(key)
	return PublicKey{key, der}, err
}

// Key returns the key as package crypto knows it.
func (k PublicKey) Key() crypto.PublicKey { return k.key }

// DER returns the key's SubjectPublicKeyInfo.
func (k PublicKey) DER() []byte { return k.der }

// Fingerprint returns what the CA knows the key by.
func (k PublicKey) Fingerprint() string { return Fingerprint(k.der) }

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
	return PublicKey{}, Errorf(BadKey, "this is not a caller's public key").
		WithHint("paste the whole word that `mayfly keygen` prints, which starts with %s", callerKeyPrefix)
}

// ParsePublicKey reads a SubjectPublicKeyInfo in DER or PEM, or one OpenSSH
// public key line.
func ParsePublicKey(data []byte) (PublicKey, error) {
	data, err := keyText(data, "public key")
	if err != nil {
		return PublicKey{}, err
	}
	key, err := x509.ParsePKIXPublicKey(data)
	if err != nil {
		key, err = parseTextKey(data)
	}
	if err != nil {
		return PublicKey{}, Errorf(BadKey, "cannot read the public key: %v", err).
			WithHint("send the output of `openssl pkey -pubout`, or an OpenSSH .pub file")
	}
	return NewPublicKey(key)
}

func parseTextKey(data []byte) (crypto.PublicKey, error) {
	if block, rest := pem.Decode(data); block != nil {
		switch next, _ := pem.Decode(rest); {
		case next != nil:
			return nil, errors.New("it holds more than one PEM block")
		case block.Type == "PUBLIC KEY":
			return x509.ParsePKIXPublicKey(block.Bytes)
		case block.Type == "RSA PUBLIC KEY":
			return x509.ParsePKCS1PublicKey(block.Bytes)
		default:
			return nil, fmt.Errorf("it is a PEM block of type %.40q", block.Type)
		}
	}
	key, _, _, rest, err := ssh.ParseAuthorizedKey(data)
	if err != nil {
		return nil, errors.New("it is not whole DER, PEM or OpenSSH text")
	}
	if _, _, _, _, err := ssh.ParseAuthorizedKey(rest); err == nil {
		return nil, errors.New("it holds more than one key")
	}
	// A certificate is no key, and a security key's certificate would need another type.
	plain, ok := key.(ssh.CryptoPublicKey)
	if !ok || strings.HasPrefix(key.Type(), "sk-") {
		return nil, fmt.Errorf("%s is not a plain key", key.Type())
	}
	return plain.CryptoPublicKey(), nil
}

// ParseCSR checks the signature of a PKCS #10 request, in DER or PEM, and
// returns its key. The rest of the request is dropped here, unread.
func ParseCSR(data []byte) (PublicKey, error) {
	const remedy = "make one with `openssl req -new -key KEY -subj /CN=x`, or send a bare public key"
	data, err := keyText(data, "CSR")
	if err != nil {
		return PublicKey{}, err
	}
	if bytes.Count(data, []byte("CERTIFICATE REQUEST-----")) > 2 {
		return PublicKey{}, Errorf(BadKey, "the file holds more than one CSR").WithHint("keep only the one to be signed")
	}
	csr, err := pemutil.ParseCertificateRequest(data)
	if err != nil {
		what := "it is not a whole PKCS #10 request, in DER or in PEM with LF or CRLF line ends"
		if block, _ := pem.Decode(data); block != nil && !strings.HasSuffix(block.Type, "CERTIFICATE REQUEST") {
			what = fmt.Sprintf("it is a PEM block of type %.40q", block.Type)
		}
		return PublicKey{}, Errorf(BadKey, "cannot read the CSR: %s", what).WithHint(remedy)
	}
	// The key first: a signature by a huge one is slow to check.
	key, err := NewPublicKey(csr.PublicKey)
	if err != nil {
		return PublicKey{}, err
	}
	if err := csr.CheckSignature(); err != nil {
		return PublicKey{}, Errorf(BadKey, "the CSR's signature is wrong: %v", err).WithHint(remedy)
	}
	return key, nil
}

func keyText(data []byte, what string) ([]byte, error) {
	if len(data) > MaxKeySize {
		return nil, Errorf(BadKey, "the %s is larger than %d KiB", what, MaxKeySize>>10).WithHint("check that it is the right file")
	}
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, Errorf(BadKey, "the %s is not valid text: %v", what, err).WithHint("save it as UTF-8")
	}
	return text, nil
}
