package guard

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"os"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	"github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// A skewedCA issues host certificates by a clock that is off by skew.
type skewedCA struct {
	pb.MayflyServiceClient

	t     *testing.T
	kind  pki.Kind
	skew  time.Duration
	calls int
}

func (c *skewedCA) IssueHostCertificate(
	_ context.Context, req *pb.IssueHostCertificateRequest, _ ...grpc.CallOption,
) (*pb.IssueHostCertificateResponse, error) {
	c.calls++
	t := c.t
	now := time.Now().Add(c.skew)
	from, until := now.Add(-30*time.Second), now.Add(protocol.HostTTL)
	root := testbed.Must(pemkey.GenerateP256())(t)
	public := testbed.Must(x509.ParsePKIXPublicKey(req.GetPublicKey()))(t)
	reply := &pb.IssueHostCertificateResponse{Generation: 1, ExpiresAt: timestamppb.New(until)}
	if c.kind == pki.X509 {
		template := &x509.Certificate{NotBefore: from, NotAfter: until}
		reply.Certificate = testbed.Must(x509.CreateCertificate(rand.Reader, template, template, public, root))(t)
		return reply, nil
	}
	cert := &ssh.Certificate{
		Key: testbed.Must(ssh.NewPublicKey(public))(t), CertType: ssh.HostCert, ValidPrincipals: []string{"host.test"},
		ValidAfter: uint64(from.Unix()), ValidBefore: uint64(until.Unix()),
	}
	testbed.Check(t, cert.SignCert(rand.Reader, testbed.Must(ssh.NewSignerFromSigner(root))(t)))
	reply.Certificate = cert.Marshal()
	return reply, nil
}

func TestAHostCertificateThatIsNotValidNowReplacesNoGoodOne(t *testing.T) {
	for _, kind := range []pki.Kind{pki.X509, pki.SSH} {
		t.Run(string(kind), func(t *testing.T) {
			dir := testbed.Dir(t)
			authority := &skewedCA{t: t, kind: kind}
			g := &guard{
				Options: Options{KeepHostCert: true, HostKey: testbed.NewHostKey(t, dir) + ".pub"},
				Files:   FilesIn(dir, &pb.Destination{Name: "d", Kind: string(kind)}),
				api:     authority, isSSH: kind == pki.SSH,
			}
			state := &client.State{Feed: &pb.Feed{HostGeneration: 1}}
			testbed.Check(t, g.renewHostCert(t.Context(), state, &hostCert{}))
			good := testbed.Read(t, g.HostCert)

			var restarted hostCert
			for _, authority.skew = range []time.Duration{10 * time.Minute, -2 * protocol.HostTTL} {
				testbed.Fails(t, g.renewHostCert(t.Context(), state, &restarted), "clock")
				testbed.Equal(t, "the installed certificate", testbed.Read(t, g.HostCert), good)
			}
			authority.skew = 0
			testbed.Check(t, g.renewHostCert(t.Context(), state, &restarted))
			if testbed.Read(t, g.HostCert) == good {
				t.Errorf("%s was not renewed once the CA's clock was right", g.HostCert)
			}

			// A server with no certificate cannot start, so it gets one that is not valid yet.
			// Then the guard asks again.
			testbed.Check(t, os.Remove(g.HostCert))
			var first hostCert
			authority.skew = 10 * time.Minute
			authority.calls = 0
			testbed.Fails(t, g.renewHostCert(t.Context(), state, &first), "clock")
			early := testbed.Read(t, g.HostCert)
			authority.skew = 0
			testbed.Check(t, g.renewHostCert(t.Context(), state, &first))
			testbed.Check(t, g.renewHostCert(t.Context(), state, &first))
			if testbed.Read(t, g.HostCert) == early {
				t.Errorf("%s still holds the certificate that is not valid yet", g.HostCert)
			}
			testbed.Equal(t, "requests", authority.calls, 2)
		})
	}
}
