package pki

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"regexp"
	"strings"

	"github.com/go-jose/go-jose/v4"
	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/plumbing/textfile"
)

// MaxKeySize is the limit on a CSR or a public key, in bytes.
const MaxKeySize = 64 << 10

// A keyFile is what a caller sent as a CSR or as a public key.
type keyFile struct {
	isCSR  bool // The caller sent the file as a CSR, whatever it really holds.
	data   []byte
	blocks []*pem.Block
}

// lineBreak matches any line end with the blanks around it, such as the indent that PEM has in a YAML file.
var lineBreak = regexp.MustCompile(`[ \t]*(\r\n?|\n)[ \t]*`)

func readKeyFile(data []byte, isCSR bool) (*keyFile, error) {
	f := &keyFile{isCSR: isCSR}
	if len(data) > MaxKeySize {
		return nil, ca.Errorf(ca.BadKey, "the %s is larger than %d KiB", f.noun(), MaxKeySize>>10).
			WithHint("check that it is the right file")
	}
	var err error
	if f.data, err = textfile.Decode(data); err != nil {
		return nil, ca.Errorf(ca.BadKey, "the %s is not valid text: %v", f.noun(), err).WithHint("save it as UTF-8")
	}
	// The DER of every key has a zero byte, and text has none.
	if !bytes.Contains(f.data, []byte{0}) {
		f.data = lineBreak.ReplaceAll(bytes.TrimSpace(f.data), []byte("\n"))
	}
	for block, rest := pem.Decode(f.data); block != nil; block, rest = pem.Decode(rest) {
		f.blocks = append(f.blocks, block)
	}
	return f, nil
}

func (f *keyFile) noun() string {
	if f.isCSR {
		return "CSR"
	}
	return "public key"
}

// find returns the PEM blocks whose type ends with suffix.
func (f *keyFile) find(suffix string) (found []*pem.Block) {
	for _, block := range f.blocks {
		if strings.HasSuffix(block.Type, suffix) {
			found = append(found, block)
		}
	}
	return found
}

// der returns the content of the first PEM block whose type ends with suffix, or else the whole file.
func (f *keyFile) der(suffix string) []byte {
	if found := f.find(suffix); len(found) > 0 {
		return found[0].Bytes
	}
	return f.data
}

// ParseCSR checks the signature of a PKCS #10 request, in DER or PEM, and
// returns its key. The rest of the request is dropped here, unread.
func ParseCSR(data []byte) (PublicKey, error) {
	f, err := readKeyFile(data, true)
	if err != nil {
		return PublicKey{}, err
	}
	if len(f.find("CERTIFICATE REQUEST")) > 1 {
		return PublicKey{}, ca.Errorf(ca.BadKey, "the file holds more than one CSR").
			WithHint("keep only the one to be signed")
	}
	csr, err := x509.ParseCertificateRequest(f.der("CERTIFICATE REQUEST"))
	if err != nil {
		return PublicKey{}, f.explain(err)
	}
	// Check the key first, because a signature by a huge key is slow to verify.
	key, err := NewPublicKey(csr.PublicKey)
	if err != nil {
		return PublicKey{}, err
	}
	if err := csr.CheckSignature(); err != nil {
		return PublicKey{}, f.explainSignature(csr, err)
	}
	return key, nil
}

// ParsePublicKey reads a SubjectPublicKeyInfo or a PKCS #1 key in DER or PEM, a
// JWK, or one OpenSSH public key line.
func ParsePublicKey(data []byte) (PublicKey, error) {
	f, err := readKeyFile(data, false)
	if err != nil {
		return PublicKey{}, err
	}
	key, err := f.publicKey()
	if err != nil {
		return PublicKey{}, f.explain(err)
	}
	return NewPublicKey(key)
}

// A formatError says what is wrong with a file whose format is known.
type formatError string

func (e formatError) Error() string { return string(e) }

func (f *keyFile) publicKey() (crypto.PublicKey, error) {
	der := f.der("PUBLIC KEY")
	key, err := x509.ParsePKIXPublicKey(der)
	if err != nil {
		if rsaKey, rsaErr := x509.ParsePKCS1PublicKey(der); rsaErr == nil {
			key, err = rsaKey, nil
		}
	}
	switch {
	case len(f.blocks) > 1:
		return nil, formatError("it holds more than one PEM block")
	case err == nil || len(f.blocks) == 1:
		return key, err
	case bytes.HasPrefix(f.data, []byte("{")):
		return parseJWK(f.data)
	}
	sshKey, sshErr := parseOpenSSH(f.data)
	if errors.Is(sshErr, errNotOpenSSH) {
		return nil, err
	}
	return sshKey, sshErr
}

func parseJWK(data []byte) (crypto.PublicKey, error) {
	// Look before the library does, because it validates a private key, which is slow for a huge one.
	var members map[string]json.RawMessage
	err := json.Unmarshal(data, &members)
	if members["d"] != nil || members["k"] != nil {
		return nil, formatError("it is the JWK of a private or secret key")
	}
	var jwk jose.JSONWebKey
	if err != nil || jwk.UnmarshalJSON(data) != nil {
		return nil, formatError("it is JSON, but not one whole JWK of a supported type")
	}
	return jwk.Key, nil
}

var errNotOpenSSH = errors.New("not an OpenSSH public key")

func parseOpenSSH(data []byte) (crypto.PublicKey, error) {
	key, _, _, rest, err := ssh.ParseAuthorizedKey(data)
	if err != nil {
		return nil, errNotOpenSSH
	}
	if _, _, _, _, err := ssh.ParseAuthorizedKey(rest); err == nil {
		return nil, formatError("it holds more than one key")
	}
	// Refuse a certificate. Refuse a FIDO security key too, because its certificate would need another type.
	plain, ok := key.(ssh.CryptoPublicKey)
	if !ok || strings.HasPrefix(key.Type(), "sk-") {
		return nil, formatError(key.Type() + " is not a plain key")
	}
	return plain.CryptoPublicKey(), nil
}
