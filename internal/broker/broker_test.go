package broker

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"golang.org/x/crypto/ssh"
	"pgregory.net/rapid"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// told returns a broker that has heard of these destinations, and then nothing.
func told(ctx context.Context, list ...*pb.Access) *Broker {
	b := &Broker{life: ctx, log: slog.New(slog.DiscardHandler), uses: map[*use]bool{}}
	b.standing.Store(new(standing).next(&pb.Standing{Destinations: list}))
	b.heard.Store(time.Now().UnixNano())
	return b
}

func web(name string, hosts ...string) *pb.Access {
	return &pb.Access{Destination: &pb.Destination{Name: name, Kind: "x509", Protocol: overHTTP, Hosts: hosts}}
}

func TestHostsMatchByWholeLabels(t *testing.T) {
	b := told(t.Context(), web("api", "*.acme.example", "api.internal", "::1"), web("one", "one.acme.example"), web("odd", "*.0.0.1"))
	for authority, want := range map[string]string{
		"api": "api api.internal", "API.internal.:443": "api api.internal", "x.acme.example:80": "api x.acme.example", "[0::1]": "api ::1", "one.acme.example": "one one.acme.example",
		"acme.example": "", "a.b.acme.example": "", "notacme.example": "", "x.acme.example.test": "", "*.acme.example": "", "api.internal:8443": "", "127.0.0.1": "", "": "",
	} {
		r, host, err := b.routeFor(t.Context(), authority)
		if want == "" {
			FailsWith(t, err, ca.NotGranted)
		} else {
			Check(t, err)
			Equal(t, authority, r.name+" "+host, want)
		}
	}
}

func TestWithoutTheCAAConnectionEndsWithItsCredential(t *testing.T) {
	for lifetime, want := range map[time.Duration]time.Duration{10 * time.Second: 61 * time.Second, 5 * time.Minute: 301 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			b, began := told(t.Context(), web("api")), time.Now()
			go b.keepReviewing()
			ctx, end, err := b.begin(t.Context(), b.standing.Load().routes[0], &credential{expires: began.Add(lifetime)})
			Check(t, err)
			defer end()
			<-ctx.Done()
			FailsWith(t, context.Cause(ctx), ca.FeedStale)
			Equal(t, "it lasted", time.Since(began), want)
		})
	}
}

func TestAPatternRevokesEverySerialThatItCovers(t *testing.T) {
	b := told(t.Context())
	b.standing.Store(new(standing).next(&pb.Standing{Destinations: []*pb.Access{web("api")}, Revoked: []string{"ab??"}}))
	state := b.standing.Load()
	for serial, want := range map[string]ca.Reason{"ab12": ca.Revoked, "ac12": ""} {
		cred := &credential{serial: serial, route: state.routes[0]}
		Equal(t, serial+" is replaced", state.outdated(cred), want != "")
		Equal(t, "a connection with "+serial, ca.ReasonOf(b.objection(&use{destination: "api", credential: cred})), want)
		login := &use{destination: "api", serials: []string{serial}}
		Equal(t, "a login with "+serial, ca.ReasonOf(b.objection(login)), want)
	}
}

func TestOnlyAValidHostCertificateOfTheDestinationIsAdmitted(t *testing.T) {
	signer := func() ssh.Signer { return Must(ssh.NewSignerFromSigner(Must(pemkey.GenerateEd25519())(t)))(t) }
	root, host := signer(), signer().PublicKey()
	r := newRoute(&pb.Access{
		Destination: &pb.Destination{Name: "host", Kind: "ssh", Hosts: []string{"*.test"}}, HostTrust: "@cert-authority *.test " + string(ssh.MarshalAuthorizedKey(root.PublicKey())),
	})
	certify := func(by ssh.Signer, change func(*ssh.Certificate)) ssh.PublicKey {
		cert := &ssh.Certificate{Key: host, CertType: ssh.HostCert, ValidPrincipals: []string{"a.test"}, ValidBefore: ssh.CertTimeInfinity}
		change(cert)
		Check(t, cert.SignCert(rand.Reader, by))
		return cert
	}
	good := certify(root, func(*ssh.Certificate) {})
	Equal(t, "as any host, itself and another", [3]bool{r.admits(good, ""), r.admits(good, "a.test"), r.admits(good, "b.test")}, [3]bool{true, true, false})
	for name, key := range map[string]ssh.PublicKey{
		"a bare key": host, "the root's own key": root.PublicKey(),
		"another root's": certify(signer(), func(*ssh.Certificate) {}),
		"a user's":       certify(root, func(c *ssh.Certificate) { c.CertType = ssh.UserCert }),
		"expired":        certify(root, func(c *ssh.Certificate) { c.ValidBefore = 1 }),
		"for another":    certify(root, func(c *ssh.Certificate) { c.ValidPrincipals = []string{"a.example"} }),
	} {
		Equal(t, name, r.admits(key, ""), false)
	}
}

func TestMaskingDoesNotDependOnHowAReplyIsCutUp(t *testing.T) {
	Seed(t)
	const secret = "abab-secret-ab"
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{secret, secret[:4], secret[:13], "a", "\n", strings.Repeat(".", 50)})).Draw(t, "parts"), "")
		for _, r := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text)), iotest.DataErrReader(iotest.HalfReader(strings.NewReader(text)))} {
			Equal(t, "the reply", string(Must(io.ReadAll(&maskedBody{body: io.NopCloser(r), secret: []byte(secret), buffer: make([]byte, 64)}))(t)), maskText(text, "a.b."+secret))
		}
	})
}

func TestTheFileOfVariablesKeepsWhatWentDirect(t *testing.T) {
	site := Must(NewEndpoints(t.Context(), Options{Dir: Dir(t), Owner: Owner{-1, -1}}))(t)
	defer site.Close()
	Check(t, site.Serve(told(t.Context())))
	for before, want := range map[string]string{
		"": "", "no_proxy=a.test": "a.test", "NO_PROXY=b.test": "b.test", "no_proxy=a.test NO_PROXY=b.test": "a.test",
	} {
		// With -u, as in many a container's entry script.
		cmd := Command("sh", "-euc", `. "$0"; printf %s "$no_proxy"`, site.path(EnvFile))
		cmd.Env = append(strings.Fields(before), "PATH=/bin")
		Equal(t, "no_proxy after "+before, Must(Run(cmd))(t), "localhost,127.0.0.1,::1,"+want)
	}
}

// FuzzWhatAnAgentSends gives each of the broker's parsers the same bytes.
func FuzzWhatAnAgentSends(f *testing.F) {
	for _, seed := range []string{"a=1&b=%ff", "x.acme.example:443", "\x00\x00\x00\x08\x04\xd2\x16\x2f", "\x00\x00\x00\x01\x0b", "\x00\x00\x00\x21\x1b\x00\x00\x00\x18session-bind@openssh.com\x00\x00\x00\x00"} {
		f.Add([]byte(seed))
	}
	b := told(f.Context(), web("api", "*.acme.example"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if terms, err := takeTerms(http.Header{paramsHeader: {string(data)}, whyHeader: {string(data)}}); err == nil {
			for name, value := range terms.Params {
				Equal(t, "the API can carry it", utf8.ValidString(name) && utf8.ValidString(value) && utf8.ValidString(terms.Why), true)
			}
		}
		if message, err := readOpening(bytes.NewReader(data)); err == nil {
			Equal(t, "the message is passed on as it came", bytes.HasPrefix(data, message) && len(message) >= 8, true)
		}
		// A dot keeps it from being a destination's name, about which the CA would be asked.
		if _, host, err := b.routeFor(t.Context(), "x."+string(data)); err == nil {
			Equal(t, "the host", host, "x.acme.example")
		}
		var said bytes.Buffer
		b.serveAgent(struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(data), &said}, "")
		Equal(t, "a key was offered", bytes.Contains(said.Bytes(), []byte("openssh.com")), false)
	})
}
