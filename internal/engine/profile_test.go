package engine_test

import (
	"bytes"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"strings"
	"testing"

	"github.com/spiffe/go-spiffe/v2/bundle/x509bundle"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"github.com/spiffe/go-spiffe/v2/svid/x509svid"
	zx509 "github.com/zmap/zcrypto/x509"
	"github.com/zmap/zlint/v3"
	"github.com/zmap/zlint/v3/lint"
	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func lintCertificate(t *testing.T, der []byte) {
	t.Helper()
	sources := lint.SourceList{lint.RFC5280, lint.RFC5480, lint.RFC3279, lint.RFC8813}
	registry := Must(lint.GlobalRegistry().Filter(lint.FilterOptions{IncludeSources: sources}))(t)
	cert := Must(zx509.ParseCertificate(der))(t)
	passed := 0
	for name, result := range zlint.LintCertificateEx(cert, registry).Results {
		if result.Status > lint.Pass {
			t.Errorf("%s: %s: %s %s", cert.Subject.CommonName, name, result.Status, result.Details)
		} else if result.Status == lint.Pass {
			passed++
		}
	}
	if passed < 20 {
		t.Fatalf("only %d lints applied", passed)
	}
}

func TestOnlyTheKeyOfACSRReachesACertificate(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	for name, key := range map[string]crypto.Signer{
		"P-256": newSigner(t), "P-384": Must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))(t),
		"Ed25519": Must(pemkey.GenerateEd25519())(t), "RSA-2048": Must(rsa.GenerateKey(rand.Reader, 2048))(t),
	} {
		t.Run(name, func(t *testing.T) {
			csr := GreedyCSR(t, key)
			bare := Must(x509.MarshalPKIXPublicKey(key.Public()))(t)
			for _, destination := range []string{"api", "edge"} {
				cred := Must(f.issue(bot, engine.Request{Destination: destination, CSR: csr}))(t)
				got := chainOf(t, cred)[0]
				want := chainOf(t, Must(f.issue(bot, engine.Request{Destination: destination, PublicKey: bare}))(t))[0]
				withSameSerial := bytes.Replace(got.RawTBSCertificate, got.SerialNumber.Bytes(),
					want.SerialNumber.Bytes(), 1)
				Equal(t, "all but the serial", string(withSameSerial), string(want.RawTBSCertificate))
				Equal(t, "key", string(got.RawSubjectPublicKeyInfo), string(bare))
				Equal(t, "subject", got.Subject.String(), "CN=bot,OU="+destination)
				Equal(t, "uses", fmt.Sprint(got.IsCA, got.KeyUsage, got.ExtKeyUsage, got.DNSNames),
					fmt.Sprint(false, x509.KeyUsageDigitalSignature, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
						[]string{}))

				domain := spiffeid.RequireTrustDomainFromString("acme.example")
				bundle := Must(x509bundle.Parse(domain, []byte(f.trust(destination))))(t)
				id, _, err := x509svid.Verify(chainOf(t, cred), bundle)
				Check(t, err)
				Equal(t, "SPIFFE id", id.String(), "spiffe://acme.example/agent/bot/session/"+bot.id)
				Must(x509svid.Parse(pemkey.Certificates(cred.Chain...), Must(pemkey.Encode(key))(t)))(t)
				for _, der := range append(cred.Chain, bundle.X509Authorities()[0].Raw) {
					lintCertificate(t, der)
				}
			}

			cred := Must(f.issue(bot, engine.Request{Destination: "host", CSR: csr}))(t)
			Equal(t, "SSH key", string(sshOf(t, cred).Key.Marshal()),
				string(Must(ssh.NewPublicKey(key.Public()))(t).Marshal()))
			lacks(t, string(cred.SSH), "evil")
		})
	}
	for _, der := range f.ServerCertificate().Certificate {
		lintCertificate(t, der)
	}
}

func TestTheLongestNamesMakeValidCertificates(t *testing.T) {
	t.Parallel()
	name := strings.Repeat("n", 63)
	f := newFixture(t, strings.NewReplacer("bot", name, "api", name).Replace(basePolicy))
	cred := Must(f.issue(f.agent(name, 0), engine.Request{Destination: name}))(t)
	root, _ := pem.Decode([]byte(f.trust(name)))
	for _, der := range append(cred.Chain, root.Bytes) {
		lintCertificate(t, der)
	}
}

func TestTheSSHProfile(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	profile := func() string {
		cert := sshOf(t, Must(f.issue(bot, engine.Request{Destination: "host"}))(t))
		root, _, _, _, err := ssh.ParseAuthorizedKey([]byte(f.trust("host")))
		Check(t, err)
		Equal(t, "signer", string(cert.SignatureKey.Marshal()), string(root.Marshal()))
		Equal(t, "key id", cert.KeyId, "agent=bot session="+bot.id+" destination=host")
		return fmt.Sprintln(cert.CertType, cert.Signature.Format, cert.ValidPrincipals, cert.CriticalOptions,
			cert.Extensions)
	}
	Equal(t, "by default", profile(), "1 ssh-ed25519 [deploy] map[] map[]\n")
	Check(t, f.apply(strings.Replace(basePolicy, "deploy", "deploy, command: make all, "+
		"extensions: [permit-x11-forwarding], source_address: [10.0.0.0/8, '::1']", 1)))
	Equal(t, "as granted", profile(),
		"1 ssh-ed25519 [deploy] map[force-command:make all source-address:10.0.0.0/8,::1/128] "+
			"map[permit-X11-forwarding:]\n")
}

func TestTheSignerRefusesABadLoginWhateverThePolicySays(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	for _, login := range []string{"", "deploy,root", "*", "a b", "a\nb"} {
		parse := func(source []byte, _ map[string]string) (*policy.Policy, error) {
			p, err := policyfile.Stored(source, nil)
			p.Grants[1].Login = policy.Template{login}
			return p, err
		}
		config := engine.Config{
			Store: f.store, Keys: f.keys, Witnesses: f.keys, Address: "127.0.0.1:1", ParsePolicy: parse,
		}
		lax := Must(engine.Open(t.Context(), config))(t)
		FailsWith(t, lax.As(t.Context(), proofOf(bot.key), func(caller *engine.Caller) error {
			_, err := lax.Issue(context.Background(), caller, &engine.Request{
				Destination: "host", PublicKey: newKey(t).DER(),
			})
			return err
		}), ca.Internal)
	}
}

func TestSerials(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	// The clock is stopped, so only randomness varies. An SSH certificate has its randomness in a nonce.
	for destination, randomBits := range map[string]int{"api": 80, "host": 0} {
		var ones, zeros big.Int
		for range 80 {
			cred := Must(f.issue(bot, engine.Request{Destination: destination}))(t)
			var (
				serial *big.Int
				forms  []string
			)
			if cred.Kind == pki.SSH {
				serial = new(big.Int).SetUint64(sshOf(t, cred).Serial)
				forms = []string{serial.String()}
			} else {
				serial = chainOf(t, cred)[0].SerialNumber
				forms = []string{
					serial.Text(16),
					fmt.Sprintf("serial=%X\n", serial.Bytes()),
					strings.ReplaceAll(fmt.Sprintf("% x", serial.Bytes()), " ", ":"),
				}
			}
			Equal(t, "the reply's serial", cred.Serial, forms[0])
			for _, form := range forms {
				Equal(t, "records of "+form, len(f.records(ledger.RecordFilter{Serial: form})), 1)
			}
			ones.Or(&ones, serial)
			zeros.Or(&zeros, new(big.Int).Not(serial))
		}
		for bit := range randomBits {
			if ones.Bit(bit) == 0 || zeros.Bit(bit) == 0 {
				t.Errorf("%s: bit %d of the serial never changed", destination, bit)
			}
		}
	}
	_, err := f.Records(t.Context(), f.admin(), ledger.RecordFilter{Serial: "not one"})
	FailsWith(t, err, ca.BadRequest, "not a serial")
}
