package broker

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// brokerWith returns a broker that has these destinations, and gets no further message from the CA.
func brokerWith(ctx context.Context, list ...*pb.Access) *Broker {
	b := &Broker{life: ctx, log: slog.New(slog.DiscardHandler), inFlight: map[*operation]bool{}}
	b.state.Store(new(sessionState).next(&pb.Standing{Destinations: list}))
	b.watch.Confirm(time.Now())
	return b
}

func web(name string, hosts ...string) *pb.Access {
	return &pb.Access{Destination: &pb.Destination{Name: name, Kind: "x509", Protocol: overHTTP, Hosts: hosts}}
}

func TestHostsMatchByWholeLabels(t *testing.T) {
	b := brokerWith(t.Context(),
		web("api", "*.acme.example", "api.internal", "::1"), web("one", "one.acme.example"), web("odd", "*.0.0.1"))
	for authority, want := range map[string]string{
		"api":               "api api.internal",
		"API.internal.:443": "api api.internal",
		"x.acme.example:80": "api x.acme.example",
		"[0::1]":            "api ::1",
		"one.acme.example":  "one one.acme.example",

		"acme.example": "", "a.b.acme.example": "", "notacme.example": "", "x.acme.example.test": "",
		"*.acme.example": "", "api.internal:8443": "", "127.0.0.1": "", "": "",
	} {
		r, host, err := b.routeForAuthority(t.Context(), authority)
		if want == "" {
			FailsWith(t, err, ca.NotGranted)
		} else {
			Check(t, err)
			Equal(t, authority, r.name+" "+host, want)
		}
	}
}

func TestWithoutTheCAAConnectionEndsWithItsCredential(t *testing.T) {
	for lifetime, want := range map[time.Duration]time.Duration{
		10 * time.Second: 61 * time.Second,
		5 * time.Minute:  301 * time.Second,
	} {
		synctest.Test(t, func(t *testing.T) {
			b, began := brokerWith(t.Context(), web("api")), time.Now()
			go b.sweepPeriodically()
			ctx, end, err := b.begin(t.Context(), b.state.Load().routes[0], &credential{expires: began.Add(lifetime)})
			Check(t, err)
			defer end()
			<-ctx.Done()
			FailsWith(t, context.Cause(ctx), ca.FeedStale)
			Equal(t, "it lasted", time.Since(began), want)
		})
	}
}

func TestAPatternRevokesEverySerialThatItCovers(t *testing.T) {
	b := brokerWith(t.Context())
	update := &pb.Standing{Destinations: []*pb.Access{web("api")}, Revoked: []string{"ab??"}}
	b.state.Store(new(sessionState).next(update))
	state := b.state.Load()
	for serial, want := range map[string]ca.Reason{"ab12": ca.Revoked, "ac12": ""} {
		cred := &credential{serial: serial, route: state.routes[0]}
		Equal(t, serial+" is replaced", state.outdated(cred), want != "")
		connection := &operation{destination: "api", credential: cred}
		Equal(t, "a connection with "+serial, ca.ReasonOf(b.checkAllowed(connection)), want)
		login := &operation{destination: "api", serials: []string{serial}}
		Equal(t, "a login with "+serial, ca.ReasonOf(b.checkAllowed(login)), want)
	}
}

func TestOnlyAValidHostCertificateOfTheDestinationIsAdmitted(t *testing.T) {
	signer := func() ssh.Signer { return Must(ssh.NewSignerFromSigner(Must(pemkey.GenerateEd25519())(t)))(t) }
	root, host := signer(), signer().PublicKey()
	r := newRoute(&pb.Access{
		Destination: &pb.Destination{Name: "host", Kind: "ssh", Hosts: []string{"*.test"}},
		HostTrust:   "@cert-authority *.test " + string(ssh.MarshalAuthorizedKey(root.PublicKey())),
	})
	certify := func(by ssh.Signer, change func(*ssh.Certificate)) ssh.PublicKey {
		cert := &ssh.Certificate{
			Key: host, CertType: ssh.HostCert, ValidPrincipals: []string{"a.test"}, ValidBefore: ssh.CertTimeInfinity,
		}
		change(cert)
		Check(t, cert.SignCert(rand.Reader, by))
		return cert
	}
	good := certify(root, func(*ssh.Certificate) {})
	for name, want := range map[string]bool{"": true, "a.test": true, "b.test": false} {
		Equal(t, "trusted as the host "+name, r.trustsHostKey(good, name), want)
	}
	for name, key := range map[string]ssh.PublicKey{
		"a bare key": host, "the root's own key": root.PublicKey(),
		"another root's": certify(signer(), func(*ssh.Certificate) {}),
		"a user's":       certify(root, func(c *ssh.Certificate) { c.CertType = ssh.UserCert }),
		"expired":        certify(root, func(c *ssh.Certificate) { c.ValidBefore = 1 }),
		"for another":    certify(root, func(c *ssh.Certificate) { c.ValidPrincipals = []string{"a.example"} }),
	} {
		Equal(t, name, r.trustsHostKey(key, ""), false)
	}
}

func TestTheFileOfVariablesKeepsWhatWentDirect(t *testing.T) {
	endpoints := Must(NewEndpoints(t.Context(), Options{Dir: Dir(t), Owner: Owner{-1, -1}}))(t)
	defer endpoints.Close()
	Check(t, endpoints.Serve(brokerWith(t.Context())))
	for before, want := range map[string]string{
		"": "", "no_proxy=a.test": "a.test", "NO_PROXY=b.test": "b.test", "no_proxy=a.test NO_PROXY=b.test": "a.test",
	} {
		// With -u, as in many a container's entry script.
		cmd := Command("sh", "-euc", `. "$0"; printf %s "$no_proxy"`, endpoints.path(EnvFile))
		cmd.Env = append(strings.Fields(before), "PATH=/bin")
		Equal(t, "no_proxy after "+before, Must(Run(cmd))(t), "localhost,127.0.0.1,::1,"+want)
	}
}

func TestAnUnknownKindIsAnError(t *testing.T) {
	access := web("api", "api.internal")
	access.Destination.Kind = "later"
	_, _, err := brokerWith(t.Context(), access).routeForAuthority(t.Context(), "api")
	FailsWith(t, err, ca.PolicyUnsupported)
}

func TestATLSAlertIsFoundInsideACopysError(t *testing.T) {
	alert := &net.OpError{Op: tlsAlertOp, Err: tls.AlertError(42)}
	Equal(t, "a wrapped alert", isTLSAlert(&net.OpError{Op: "readfrom", Err: alert}), true)
	Equal(t, "another failure", isTLSAlert(&net.OpError{Op: "read", Err: io.EOF}), false)
}

// FuzzWhatAnAgentSends uses the same bytes as a host name and as messages to the ssh-agent.
func FuzzWhatAnAgentSends(f *testing.F) {
	f.Add([]byte("acme.example:443"))
	f.Add([]byte("x.acme.example:443"))
	f.Add([]byte("\x00\x00\x00\x01\x0b"))
	f.Add([]byte("\x00\x00\x00\x21\x1b\x00\x00\x00\x18session-bind@openssh.com\x00\x00\x00\x00"))
	b := brokerWith(f.Context(), web("api", "*.acme.example"))
	f.Fuzz(func(t *testing.T, data []byte) {
		// With a dot the text cannot be a destination's name, about which the broker would ask the CA.
		if _, host, err := b.routeForAuthority(t.Context(), "x."+string(data)); err == nil {
			Equal(t, "the host", host, "x.acme.example")
		}
		var answers bytes.Buffer
		b.serveSSHAgent(struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(data), &answers}, "")
		if bytes.Contains(answers.Bytes(), []byte("openssh.com")) {
			t.Errorf("a key was offered: %q", answers.Bytes())
		}
	})
}
