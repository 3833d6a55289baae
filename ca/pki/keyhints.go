package pki

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/mayfly-ca/mayfly/ca"
)

// This file names the cause when a CSR or a public key cannot be read, and a command that converts it.
// The tests run each command on a sample that a real tool wrote.

const (
	newCSRHint    = "make one with `openssl req -new -key KEY -subj /CN=x`, or send a bare public key"
	publicKeyHint = "send the output of `openssl pkey -pubout`, an OpenSSH .pub file or a public JWK"
	// plainCurve is the end of a command that writes an EC key in the only form that crypto/x509 reads.
	plainCurve = "-pubin -pubout -param_enc named_curve -conv_form uncompressed"
)

func (f *keyFile) unreadable(cause, hint string) error {
	return ca.Errorf(ca.BadKey, "cannot read the %s: %s", f.noun(), cause).WithHint("%s", hint)
}

// convertHint is the hint for a command that prints the file's public key.
// The output's name is an unusual one, because the shell would empty a file of the user's with that name.
func convertHint(command string) string {
	output := "extracted.pub"
	if strings.HasSuffix(command, plainCurve) {
		output = "named-curve.pub" // The input may be extracted.pub.
	}
	return "run `" + command + " > " + output + "`, and give that file with --public-key"
}

// decodeHint is the hint for a command that decodes the file, such as from base64.
func (f *keyFile) decodeHint(command string) string {
	if f.isCSR {
		return "run `" + command + " > decoded.csr`, and give that file"
	}
	return "run `" + command + " > decoded.pub`, and give that file"
}

// input returns the options with which openssl reads the file.
func (f *keyFile) input() string {
	if len(f.blocks) == 0 {
		return "-inform DER -in FILE"
	}
	return "-in FILE"
}

func (f *keyFile) keyOfCSR() string { return "openssl req " + f.input() + " -noout -pubkey" }

// explain turns a parser's error into one for the user.
func (f *keyFile) explain(err error) error {
	if other := f.explainOtherKind(); other != nil {
		return other
	}
	if wrapped := f.explainWrapping(); wrapped != nil {
		return wrapped
	}
	if format, ok := errors.AsType[formatError](err); ok {
		return f.unreadable(string(format), publicKeyHint)
	}
	return f.explainContent(err)
}

// explainOtherKind returns nil unless the file holds something other than what the caller said.
func (f *keyFile) explainOtherKind() error {
	if f.isCSR && f.find("CERTIFICATE REQUEST") != nil {
		return nil
	}
	_, notCertificate := x509.ParseCertificate(f.data)
	_, notCSR := x509.ParseCertificateRequest(f.data)
	_, notPublicKey := f.publicKey()
	switch {
	case f.find("OPENSSH PRIVATE KEY") != nil:
		return f.unreadable("it holds a private key", convertHint("ssh-keygen -y -f FILE"))
	case f.find("PRIVATE KEY") != nil || isPrivateKeyDER(f.data):
		return f.unreadable("it holds a private key", convertHint("openssl pkey "+f.input()+" -pubout"))
	case f.find("CERTIFICATE") != nil || notCertificate == nil:
		return f.unreadable("it is a certificate", convertHint("openssl x509 "+f.input()+" -noout -pubkey"))
	case f.find("CERTIFICATE REQUEST") != nil || notCSR == nil:
		return f.unreadable("it is a CSR", "give it with --csr")
	case f.isCSR && (f.find("PUBLIC KEY") != nil || notPublicKey == nil):
		return f.unreadable("it is a public key", "give it with --public-key")
	case len(f.blocks) > 0 && f.find("PUBLIC KEY") == nil:
		return f.unreadable(fmt.Sprintf("it is a PEM block of type %.40q", f.blocks[0].Type), f.generalHint())
	default:
		return nil
	}
}

// isPrivateKeyDER goes by the shape alone, because parsing validates a private key, which is slow for a huge one.
func isPrivateKeyDER(data []byte) bool {
	// PKCS #1, PKCS #8 and SEC 1 all start with a version of 0 or 1.
	var plain struct {
		Version int
		Next    asn1.RawValue
	}
	if _, err := asn1.Unmarshal(data, &plain); err == nil {
		return plain.Version == 0 || plain.Version == 1
	}
	var encrypted struct {
		Algorithm pkix.AlgorithmIdentifier
		Key       []byte
	}
	_, err := asn1.Unmarshal(data, &encrypted)
	return err == nil
}

// explainWrapping returns nil unless the file is text in a form that Mayfly does not read.
func (f *keyFile) explainWrapping() error {
	text := string(f.data)
	decoded, notBase64 := base64.StdEncoding.DecodeString(text)
	switch {
	case len(f.blocks) > 0:
		return nil
	case text == "":
		return f.unreadable("it is empty", f.generalHint())
	case strings.Contains(text, "---- BEGIN SSH2 PUBLIC KEY"):
		return f.unreadable("it is in the RFC 4716 format of PuTTY and `ssh-keygen -e`",
			convertHint("ssh-keygen -i -f FILE"))
	case strings.HasPrefix(strings.TrimPrefix(text, `"`), "-----BEGIN") && strings.Contains(text, `-----\`):
		return f.unreadable(`its line ends are written as \n, as in a JSON string`,
			f.decodeHint(`printf '%b\n' "$(tr -d '"' < FILE)"`))
	case strings.Contains(text, "-----BEGIN"):
		return f.unreadable("its PEM text is cut short, has lost its line ends or has stray characters",
			"copy it again, from the BEGIN line to the END line")
	case notBase64 == nil && len(decoded) >= minKeySize:
		return f.unreadable("it is base64 with no BEGIN and END lines",
			f.decodeHint(`tr -d ' \r\n' < FILE | openssl base64 -d -A`))
	default:
		return nil
	}
}

// minKeySize is the size of the shortest key in DER, which is Ed25519's.
const minKeySize = 44

// explainContent goes by the text of the error, because crypto/x509 has no types for these.
func (f *keyFile) explainContent(err error) error {
	says := func(phrase string) bool { return strings.Contains(err.Error(), phrase) }
	rewriteCurve := "openssl ec " + f.input() + " " + plainCurve
	if f.isCSR {
		rewriteCurve = f.keyOfCSR() + " | openssl ec " + plainCurve
	}
	switch {
	case says("x509: invalid ECDSA parameters"):
		return f.unreadable("the key gives its curve as explicit parameters, not by name", convertHint(rewriteCurve))
	case says("ecdsa: invalid uncompressed public key"):
		return f.unreadable("the key's point is in compressed or hybrid form", convertHint(rewriteCurve))
	case says("x509: unsupported elliptic curve"):
		return unacceptableKey("on an unsupported curve, such as secp256k1 or a Brainpool curve")
	case says("x509: unknown public key algorithm"):
		return unacceptableKey(unsupportedType)
	case !f.isCSR && len(f.blocks) > 0 && !says("asn1:"):
		return f.unreadable(fmt.Sprintf("%.200q", err), publicKeyHint)
	case !f.isCSR:
		return f.unreadable("it is not whole DER, PEM or OpenSSH text", publicKeyHint)
	case says("x509: SAN "):
		return f.unreadable("one of its alternative names is not ASCII", convertHint(f.keyOfCSR()))
	case says("x509: cannot parse"):
		return f.unreadable("one of its alternative names is malformed", convertHint(f.keyOfCSR()))
	case says("sequence truncated"):
		return f.unreadable("it lacks a field that PKCS #10 requires, most often the list of attributes",
			convertHint(f.keyOfCSR()))
	case says("trailing data"):
		return f.unreadable("other data follows the request", convertHint(f.keyOfCSR()))
	case says("asn1:"):
		return f.unreadable("it is not a whole PKCS #10 request, in DER or PEM", newCSRHint)
	default:
		return f.unreadable(fmt.Sprintf("%.200q", err), newCSRHint)
	}
}

func (f *keyFile) generalHint() string {
	if f.isCSR {
		return newCSRHint
	}
	return publicKeyHint
}

// explainSignature tells a signature that cannot be checked from one that is wrong.
func (f *keyFile) explainSignature(csr *x509.CertificateRequest, err error) error {
	var algorithm string
	switch _, insecure := errors.AsType[x509.InsecureAlgorithmError](err); {
	case insecure:
		algorithm = csr.SignatureAlgorithm.String() + ", which is insecure"
	case !errors.Is(err, x509.ErrUnsupportedAlgorithm):
		return ca.Errorf(ca.BadKey, "the CSR's signature is wrong: %v", err).WithHint(newCSRHint)
	case csr.PublicKeyAlgorithm == x509.RSA:
		algorithm = "an unsupported algorithm, such as RSA-PSS with a salt of another length than the hash, " +
			"SHA-224 or SHA-3"
	default:
		algorithm = "an unsupported hash, such as SHA-224 or SHA-3"
	}
	return ca.Errorf(ca.BadKey, "cannot check the CSR's signature: it uses %s", algorithm).
		WithHint("%s", convertHint(f.keyOfCSR()))
}
