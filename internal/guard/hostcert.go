package guard

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/plumbing/atomicfile"
	"github.com/mayfly-ca/mayfly/internal/plumbing/textfile"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// A hostCert is the last host certificate that was written, if any.
type hostCert struct {
	*pb.IssueHostCertificateResponse

	validity
}

// A validity is the period in which a certificate is valid.
type validity struct{ from, until time.Time }

func (v validity) check(now time.Time) error {
	if now.Before(v.from) || now.After(v.until) {
		return fmt.Errorf("the CA issued a host certificate that is valid from %s to %s, and not now; "+
			"correct the clock of the CA or of this host",
			v.from.UTC().Format(time.RFC3339), v.until.UTC().Format(time.RFC3339))
	}
	return nil
}

// presentedIn reports whether the server was observed to present this certificate.
func (h *hostCert) presentedIn(seen observed) bool {
	return len(seen.hostCert) > 0 && bytes.Equal(seen.hostCert, h.GetCertificate())
}

// renewHostCert writes a new certificate at start-up, halfway through its lifetime, and when the host root changes.
func (g *guard) renewHostCert(ctx context.Context, s *client.State, h *hostCert) error {
	// The CA creates the host root for the first certificate, so the feed may not have a host generation yet.
	sameRoot := s.GetHostGeneration() == 0 || s.GetHostGeneration() == h.GetGeneration()
	fresh := h.check(time.Now()) == nil && time.Until(h.until) > protocol.HostTTL/2
	if !g.KeepHostCert || (sameRoot && fresh) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request := g.requestTLSCertificate
	if g.isSSH {
		request = g.requestSSHCertificate
	}
	reply, file, err := request(ctx)
	if err != nil {
		return fmt.Errorf("no new host certificate: %w", err)
	}
	issued, err := g.validityOf(file)
	if err != nil {
		return fmt.Errorf("no new host certificate: %w", err)
	}
	// A certificate that is not valid now is installed only in place of a missing or expired one,
	// because a server cannot start without a certificate. Either way the guard asks again.
	invalid := issued.check(time.Now())
	if invalid != nil && g.hasUnexpiredHostCert() {
		return invalid
	}
	if err := g.writeHostCert(file); err != nil {
		return fmt.Errorf("no new host certificate: %w", err)
	}
	*h = hostCert{IssueHostCertificateResponse: reply, validity: issued}
	return invalid
}

func (g *guard) hasUnexpiredHostCert() bool {
	file, _ := os.ReadFile(g.HostCert)
	installed, err := g.validityOf(file)
	return err == nil && time.Now().Before(installed.until)
}

// validityOf returns the validity of a host certificate, given the content of its file.
func (g *guard) validityOf(file []byte) (validity, error) {
	if g.isSSH {
		key, _, _, _, _ := ssh.ParseAuthorizedKey(file)
		cert, ok := key.(*ssh.Certificate)
		if !ok {
			return validity{}, errors.New("it is not an SSH certificate")
		}
		from, until := int64(cert.ValidAfter), int64(cert.ValidBefore) //nolint:gosec // An overflow reads as expired.
		return validity{from: time.Unix(from, 0), until: time.Unix(until, 0)}, nil
	}
	block, _ := pem.Decode(file)
	if block == nil {
		return validity{}, errors.New("it is not a PEM certificate")
	}
	cert, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return validity{}, err
	}
	return validity{from: cert.NotBefore, until: cert.NotAfter}, nil
}

func (g *guard) writeHostCert(file []byte) error {
	if g.isSSH {
		return atomicfile.Write(g.HostCert, file, 0o644)
	}
	if g.KeyGroup == "" {
		return atomicfile.Write(g.HostCert, file, 0o600)
	}
	// The file gets its group before it is renamed into place, so the server can always read it.
	staged := g.HostCert + ".new"
	defer os.Remove(staged)
	if err := atomicfile.Write(staged, file, 0o600); err != nil {
		return err
	}
	if err := os.Chown(staged, -1, g.keyGID); err != nil {
		return fmt.Errorf("%w; the guard needs CAP_CHOWN, or must be a member of the group %s", err, g.KeyGroup)
	}
	if err := os.Chmod(staged, 0o640); err != nil { //nolint:gosec // The operator named the group.
		return err
	}
	return os.Rename(staged, g.HostCert)
}

func lookUpGroup(name string) (int, error) {
	group, err := user.LookupGroup(name)
	if err != nil {
		return 0, fmt.Errorf("%w; give --host-cert-group the group that the server runs as", err)
	}
	return strconv.Atoi(group.Gid)
}

// requestSSHCertificate returns the CA's reply, and the content of the certificate's file.
func (g *guard) requestSSHCertificate(ctx context.Context) (*pb.IssueHostCertificateResponse, []byte, error) {
	text, err := textfile.ReadFile(g.HostKey, pki.MaxKeySize)
	if err != nil {
		return nil, nil, err
	}
	// The key is parsed here, so that a private key that was named by mistake is never sent to the CA.
	key, err := pki.ParsePublicKey(text)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", g.HostKey, err)
	}
	reply, err := g.api.IssueHostCertificate(ctx, &pb.IssueHostCertificateRequest{PublicKey: key.DER()})
	if err != nil {
		return nil, nil, err
	}
	cert, err := ssh.ParsePublicKey(reply.GetCertificate())
	if err != nil {
		return nil, nil, err
	}
	return reply, ssh.MarshalAuthorizedKey(cert), nil
}

// requestTLSCertificate makes a new key, and returns the CA's reply and the content of the certificate's file.
// The key and the certificate share one file, so that they change together.
func (g *guard) requestTLSCertificate(ctx context.Context) (*pb.IssueHostCertificateResponse, []byte, error) {
	key, err := pemkey.GenerateP256()
	if err != nil {
		return nil, nil, err
	}
	public, err := pki.NewPublicKey(key.Public())
	if err != nil {
		return nil, nil, err
	}
	reply, err := g.api.IssueHostCertificate(ctx, &pb.IssueHostCertificateRequest{PublicKey: public.DER()})
	if err != nil {
		return nil, nil, err
	}
	text, err := pemkey.Encode(key)
	if err != nil {
		return nil, nil, err
	}
	return reply, append(pemkey.Certificates(reply.GetCertificate()), text...), nil
}
