package guard

import (
	"bytes"
	"context"
	"crypto/x509"
	"fmt"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/atomicfile"
	"github.com/mayfly-ca/mayfly/internal/pemkey"
	"github.com/mayfly-ca/mayfly/internal/textfile"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const callTimeout = 10 * time.Second

// A hostCert is the last host certificate that was written, if any.
type hostCert struct {
	*pb.IssueHostCertificateResponse
}

func (h *hostCert) presentedIn(seen sight) bool {
	return len(seen.hostCert) > 0 && bytes.Equal(seen.hostCert, h.GetCertificate())
}

// renewHostCert writes a new certificate at start-up, at half life, and when another root signs.
func (g *guard) renewHostCert(ctx context.Context, s *client.State, h *hostCert) error {
	// Before the first certificate there is no root, so the feed can be behind.
	sameRoot := s.GetHostGeneration() == 0 || s.GetHostGeneration() == h.GetGeneration()
	if !g.KeepHostCert || sameRoot && time.Until(h.GetExpiresAt().AsTime()) > ca.HostTTL/2 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	write := g.writeServerCertificate
	if g.isSSH {
		write = g.writeSSHCertificate
	}
	reply, err := write(ctx)
	if err != nil {
		return fmt.Errorf("no new host certificate: %w", err)
	}
	h.IssueHostCertificateResponse = reply
	return nil
}

func (g *guard) writeSSHCertificate(ctx context.Context) (*pb.IssueHostCertificateResponse, error) {
	text, err := textfile.ReadFile(g.HostKey, ca.MaxKeySize)
	if err != nil {
		return nil, err
	}
	// Read here, so that a private key named by mistake is not sent.
	key, err := ca.ParsePublicKey(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", g.HostKey, err)
	}
	reply, err := g.api.IssueHostCertificate(ctx, &pb.IssueHostCertificateRequest{PublicKey: key.DER()})
	if err != nil {
		return nil, err
	}
	cert, err := ssh.ParsePublicKey(reply.GetCertificate())
	if err != nil {
		return nil, err
	}
	return reply, atomicfile.Write(g.HostCert, ssh.MarshalAuthorizedKey(cert), 0o644)
}

// writeServerCertificate puts a new key and its certificate in one file, so that they change together.
func (g *guard) writeServerCertificate(ctx context.Context) (*pb.IssueHostCertificateResponse, error) {
	key, err := pemkey.Generate(ca.P256)
	if err != nil {
		return nil, err
	}
	public, err := ca.NewPublicKey(key.Public())
	if err != nil {
		return nil, err
	}
	reply, err := g.api.IssueHostCertificate(ctx, &pb.IssueHostCertificateRequest{PublicKey: public.DER()})
	if err != nil {
		return nil, err
	}
	if _, err := x509.ParseCertificate(reply.GetCertificate()); err != nil {
		return nil, err
	}
	text, err := pemkey.Encode(key)
	if err != nil {
		return nil, err
	}
	return reply, atomicfile.Write(g.HostCert, append(pemkey.Certificates(reply.GetCertificate()), text...), 0o600)
}
