package pki_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// samples were written by real tools; testdata/make-keys shows how.
const samples = "testdata/keys"

// causes has the samples that are not read as they are, each with the cause that its error must name.
var causes = map[string]string{
	"p256.bad-uri.csr":          "alternative name",
	"p256.unicode-dns.csr":      "not ASCII",
	"p256.unicode-email.csr":    "not ASCII",
	"p256.compressed.csr":       "compressed",
	"p256.compressed-der.csr":   "compressed",
	"p256.compressed.pub":       "compressed",
	"p256.compressed-der.pub":   "compressed",
	"p256.explicit.csr":         "explicit parameters",
	"p256.explicit-der.csr":     "explicit parameters",
	"p256.explicit.pub":         "explicit parameters",
	"p256.explicit-der.pub":     "explicit parameters",
	"p256.base64.csr":           "base64",
	"p256.base64.pub":           "base64",
	"p256.base64-of-pem.csr":    "base64",
	"p256.explicit-base64.csr":  "base64",
	"p256.node-json-string.pub": `line ends are written as \n`,
	"p256.keytool.pub":          "certificate",
	"p256.keytool-der.pub":      "certificate",
	"p256.rfc4716.pub":          "RFC 4716",
	"p256.sha3.csr":             "SHA-3",
	"rsa.sha224.csr":            "SHA-224",
	"rsa.md5.csr":               "MD5",
	"rsa.pss-max.csr":           "RSA-PSS",
	"rsa.pss-max-der.csr":       "RSA-PSS",
	"rsa.python-pss.csr":        "RSA-PSS",
}

var conversion = regexp.MustCompile("run `([^`]*FILE[^`]*) > (\\S+)`")

func parseFile(t *testing.T, path string) (pki.PublicKey, error) {
	t.Helper()
	if strings.HasSuffix(path, ".csr") {
		return pki.ParseCSR([]byte(Read(t, path)))
	}
	return pki.ParsePublicKey([]byte(Read(t, path)))
}

// followHints runs the command in the error's hint, as a user would, until Mayfly reads the result.
func followHints(t *testing.T, path string, failure error) pki.PublicKey {
	t.Helper()
	Program(t, "openssl")
	Program(t, "ssh-keygen")
	for range 2 {
		match := conversion.FindStringSubmatch(ca.AsError(failure).Hint)
		if match == nil {
			t.Fatalf("no command converts it: %v", failure)
		}
		cmd := Command("sh", "-c", match[1]+" > "+match[2])
		cmd.Dir = Dir(t)
		Write(t, cmd.Dir, "FILE", Read(t, path))
		Must(Run(cmd))(t)
		path = filepath.Join(cmd.Dir, match[2])
		var key pki.PublicKey
		if key, failure = parseFile(t, path); failure == nil {
			return key
		}
	}
	t.Fatalf("after two conversions: %v", failure)
	return pki.PublicKey{}
}

func TestWhatCommonToolsWriteIsReadOrConverted(t *testing.T) {
	t.Parallel()
	for name := range causes {
		Must(os.Stat(filepath.Join(samples, name)))(t)
	}
	for _, path := range Must(filepath.Glob(samples + "/*.*.*"))(t) {
		name := filepath.Base(path)
		t.Run(name, func(t *testing.T) {
			keyName, _, _ := strings.Cut(name, ".")
			got, err := parseFile(t, path)
			switch {
			case keyName == "secp256k1":
				FailsWith(t, err, ca.BadKey, "unsupported curve", "use P-256")
				return
			case keyName == "ed448" || keyName == "rsapss":
				FailsWith(t, err, ca.BadKey, "unsupported type", "Ed448", "RSA-PSS", "use P-256")
				return
			case causes[name] != "":
				FailsWith(t, err, ca.BadKey)
				Contains(t, ca.AsError(err).Message, causes[name])
				got = followHints(t, path, err)
			default:
				Check(t, err)
			}
			Equal(t, "the key", got.String(), Must(parseFile(t, filepath.Join(samples, keyName+".pem")))(t).String())
		})
	}
}

func TestAFileOfTheWrongKindIsNamedAndConverted(t *testing.T) {
	t.Parallel()
	setup := Command("sh", "-ec", `
		openssl ecparam -name prime256v1 -genkey -out sec1
		openssl pkey -in sec1 -out pkcs8
		openssl ec -in sec1 -outform DER -out sec1-der
		openssl pkcs8 -topk8 -nocrypt -in sec1 -outform DER -out pkcs8-der
		openssl pkcs8 -topk8 -passout pass:secret -in sec1 -outform DER -out encrypted-der
		openssl genpkey -algorithm ed25519 -outform DER -out ed25519-der
		openssl genrsa 2048 | openssl rsa -traditional -outform DER -out pkcs1-der
		openssl req -x509 -key sec1 -subj /CN=x -out certificate
		cp pkcs8 openssh && chmod 600 openssh && ssh-keygen -q -p -N "" -f openssh
		openssl req -new -key sec1 -subj /CN=x -out request
		openssl req -in request -outform DER -out request-der
		openssl pkey -in sec1 -pubout -out public
		ssh-keygen -y -f openssh > public-ssh
		cat pkcs8 request > key-and-request
		cat pkcs8 public > key-and-public`)
	setup.Dir = Dir(t)
	Program(t, "openssl")
	Program(t, "ssh-keygen")
	Must(Run(setup))(t)
	file := func(name string) []byte { return []byte(Read(t, setup.Dir, name)) }
	want := Must(pki.ParsePublicKey(file("public")))(t).String()

	for name, cause := range map[string]string{
		"sec1": "private key", "pkcs8": "private key", "openssh": "private key",
		"sec1-der": "private key", "pkcs8-der": "private key",
		"key-and-public": "private key", "certificate": "certificate",
	} {
		for _, parse := range []func([]byte) (pki.PublicKey, error){pki.ParseCSR, pki.ParsePublicKey} {
			_, err := parse(file(name))
			FailsWith(t, err, ca.BadKey, cause)
			Equal(t, "the key of "+name, followHints(t, filepath.Join(setup.Dir, name), err).String(), want)
		}
	}
	for _, name := range []string{"encrypted-der", "ed25519-der", "pkcs1-der"} {
		_, err := pki.ParsePublicKey(file(name))
		FailsWith(t, err, ca.BadKey, "private key", "-inform DER")
	}
	for _, name := range []string{"request", "request-der"} {
		_, err := pki.ParsePublicKey(file(name))
		FailsWith(t, err, ca.BadKey, "it is a CSR", "--csr")
	}
	for _, name := range []string{"public", "public-ssh"} {
		_, err := pki.ParseCSR(file(name))
		FailsWith(t, err, ca.BadKey, "it is a public key", "--public-key")
	}
	Equal(t, "a CSR after its key", Must(pki.ParseCSR(file("key-and-request")))(t).String(), want)
}

func TestAJWKThatIsNoPublicKeyIsRefused(t *testing.T) {
	t.Parallel()
	private := string(Must(jose.JSONWebKey{Key: newP256(t)}.MarshalJSON())(t))
	for text, cause := range map[string]string{
		private:                       "private or secret key",
		`{"kty": "oct", "k": "AAAA"}`: "private or secret key",
		`{"keys": []}`:                "not one whole JWK",
		`{"kty": "EC"`:                "not one whole JWK",
	} {
		_, err := pki.ParsePublicKey([]byte(text))
		FailsWith(t, err, ca.BadKey, cause)
	}
}
