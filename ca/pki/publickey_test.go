package pki_test

import (
	"bytes"
	"crypto"
	"crypto/ecdh"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"math/big"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/text/encoding/unicode"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func armour(label string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der}))
}

// asSaved returns text in the forms that people save it in.
func asSaved(t TB, text string) []string {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	return []string{
		text, crlf, "\ufeff" + crlf, strings.TrimSpace(text), "\n" + text + "\n\n", "# made today\n" + text,
		strings.ReplaceAll(text, "\n", "\r"), "    " + strings.ReplaceAll(text, "\n", " \n    "),
		Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf))(t),
		Must(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(text))(t),
	}
}

func TestKeysAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	key := newP256(t)
	want, csr := Must(pki.NewPublicKey(key.Public()))(t), GreedyCSR(t, key)
	forms := append(asSaved(t, armour("CERTIFICATE REQUEST", csr)), string(csr), armour("NEW CERTIFICATE REQUEST", csr))
	for _, form := range forms {
		Equal(t, "key of the CSR", Must(pki.ParseCSR([]byte(form)))(t).String(), want.String())
	}
	openSSH := string(ssh.MarshalAuthorizedKey(Must(ssh.NewPublicKey(key.Public()))(t)))
	forms = slices.Concat(asSaved(t, armour("PUBLIC KEY", want.DER())), asSaved(t, openSSH))
	for _, form := range append(forms, string(want.DER())) {
		Equal(t, "public key", Must(pki.ParsePublicKey([]byte(form)))(t).String(), want.String())
	}
	Equal(t, "caller's key", Must(pki.ParseCallerKey(want.String()))(t).Fingerprint(), want.Fingerprint())
}

func TestKeyStrength(t *testing.T) {
	t.Parallel()
	rsaOf := func(bits uint, e int) *rsa.PublicKey {
		n := new(big.Int).Lsh(big.NewInt(1), bits-1)
		return &rsa.PublicKey{N: n.SetBit(n, 0, 1), E: e}
	}
	for _, bits := range []uint{2048, 3072, 4096} {
		Must(pki.ParsePublicKey(Must(x509.MarshalPKIXPublicKey(rsaOf(bits, 65537)))(t)))(t)
	}
	for mistake, key := range map[string]any{
		"RSA of 1024 bits":    rsaOf(1024, 65537),
		"RSA of 2047 bits":    rsaOf(2047, 65537),
		"RSA of 4097 bits":    rsaOf(4097, 65537),
		"not a valid RSA key": rsaOf(2048, 1),
		"P-224":               Must(ecdsa.GenerateKey(elliptic.P224(), rand.Reader))(t).Public(),
		"P-521":               Must(ecdsa.GenerateKey(elliptic.P521(), rand.Reader))(t).Public(),
		"unsupported":         Must(ecdh.X25519().GenerateKey(rand.Reader))(t).Public(),
	} {
		_, err := pki.ParsePublicKey(Must(x509.MarshalPKIXPublicKey(key))(t))
		FailsWith(t, err, ca.BadKey, mistake, "use P-256")
	}
	_, err := pki.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize))
	FailsWith(t, err, ca.BadKey, "not a valid Ed25519 key")
	_, err = pki.ParseCSR(GreedyCSR(t, Must(rsa.GenerateKey(rand.Reader, 1024))(t)))
	FailsWith(t, err, ca.BadKey, "RSA of 1024 bits")
}

func TestBadKeyFilesAreNamedForWhatTheyAre(t *testing.T) {
	t.Parallel()
	key := newP256(t)
	csr, private := GreedyCSR(t, key), string(Must(pemkey.Encode(key))(t))
	csrPEM := armour("CERTIFICATE REQUEST", csr)

	// Some tools leave out the attributes, which OpenSSL reads and Go does not.
	var parts struct {
		Info      struct{ Version, Subject, Key asn1.RawValue }
		Algorithm asn1.RawValue
		Signature asn1.BitString
	}
	Must(asn1.Unmarshal(csr, &parts))(t)
	for _, c := range [][2]string{
		{"signature is wrong", string(bytes.Replace(csr, []byte("evil"), []byte("good"), 1))},
		{"not a whole PKCS #10", string(csr[:len(csr)-9])},
		{"cut short", csrPEM[:200]},
		{"lost its line ends", strings.ReplaceAll(csrPEM, "\n", " ")},
		{"it is empty", "\n"},
		{`type "X509 CRL"`, armour("X509 CRL", csr)},
		{"list of attributes", string(Must(asn1.Marshal(parts))(t))},
		{"other data follows", string(csr) + "\n"},
		{"a private key", private},
		{"more than one CSR", csrPEM + csrPEM},
		{"larger than 64 KiB", csrPEM + strings.Repeat(" ", 64<<10)},
	} {
		_, err := pki.ParseCSR([]byte(c[1]))
		FailsWith(t, err, ca.BadKey, c[0])
		if conversion.MatchString(err.Error()) {
			converted := followHints(t, Write(t, Dir(t), "file", c[1]), err)
			if !pemkey.Same(converted.Key(), key.Public()) {
				t.Errorf("%s: the key after conversion is %v, want %v", c[0], converted.Key(), key.Public())
			}
		}
	}

	signer := Must(ssh.NewSignerFromSigner(key))(t)
	cert := &ssh.Certificate{Key: signer.PublicKey(), CertType: ssh.UserCert, ValidPrincipals: []string{"root"}}
	Check(t, cert.SignCert(rand.Reader, signer))
	line := string(ssh.MarshalAuthorizedKey(signer.PublicKey()))
	for mistake, text := range map[string]string{
		"is not a plain key": string(ssh.MarshalAuthorizedKey(cert)), "more than one key": line + line,
		"a private key": private, "it is a CSR": csrPEM, "not whole DER, PEM or OpenSSH": "hello",
	} {
		_, err := pki.ParsePublicKey([]byte(text))
		FailsWith(t, err, ca.BadKey, mistake)
	}
}

func FuzzParseKey(f *testing.F) {
	key := newP256(f)
	public, csr := Must(pki.NewPublicKey(key.Public()))(f), GreedyCSR(f, key)
	openSSH := string(ssh.MarshalAuthorizedKey(Must(ssh.NewPublicKey(key.Public()))(f)))
	seeds := []string{string(csr), string(public.DER()), public.String(), armour("PUBLIC KEY", public.DER()), openSSH}
	for _, seed := range append(seeds, asSaved(f, armour("CERTIFICATE REQUEST", csr))...) {
		f.Add([]byte(seed))
	}
	parsers := []func([]byte) (pki.PublicKey, error){
		pki.ParseCSR,
		pki.ParsePublicKey,
		func(b []byte) (pki.PublicKey, error) { return pki.ParseCallerKey(string(b)) },
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, parse := range parsers {
			if key, err := parse(data); err != nil {
				FailsWith(t, err, ca.BadKey)
			} else {
				Equal(t, "round trip", Must(pki.ParsePublicKey(key.DER()))(t).String(), key.String())
			}
		}
	})
}

func FuzzParseToken(f *testing.F) {
	f.Add(ca.Token{Address: "ca:1", Pins: []string{"sha256:00"}, Secret: "s"}.Encode() + "\r\n")
	f.Add("mftok_e30")
	f.Fuzz(func(t *testing.T, text string) {
		token, err := ca.ParseToken(text)
		if err != nil {
			FailsWith(t, err, ca.TokenInvalid)
			return
		}
		again := Must(ca.ParseToken(token.Encode()))(t)
		if again.Hash() != token.Hash() || len(again.Pins) == 0 {
			t.Fatalf("%v came back as %v", token, again)
		}
	})
}

func newP256(t TB) crypto.Signer { return Must(pemkey.GenerateP256())(t) }
