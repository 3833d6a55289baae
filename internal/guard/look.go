package guard

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca/client"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

var errSeenEnough = errors.New("seen enough")

// postgresTLS is PostgreSQL's SSLRequest: a length of 8, and the code 80877103.
const postgresTLS = "\x00\x00\x00\x08\x04\xd2\x16\x2f"

func (g *guard) dial(ctx context.Context) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", g.Server)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the server: %w", err)
	}
	deadline, _ := ctx.Deadline()
	return conn, conn.SetDeadline(deadline)
}

// lookAtTLS starts a handshake, in which a server names the CAs that it trusts.
func (g *guard) lookAtTLS(ctx context.Context, s *client.State) (seen sight, err error) {
	conn, err := g.dial(ctx)
	if err != nil {
		return seen, err
	}
	defer conn.Close()
	if s.GetDestination().GetProtocol() == "postgres" {
		answer := make([]byte, 1)
		if _, err = io.WriteString(conn, postgresTLS); err == nil {
			_, err = io.ReadFull(conn, answer)
		}
		if answer[0] != 'S' {
			return seen, errors.Join(fmt.Errorf("PostgreSQL at %s does not offer TLS", g.Server), err)
		}
	}
	var named [][]byte
	err = tls.Client(conn, &tls.Config{
		ServerName:         s.GetHosts()[0],
		InsecureSkipVerify: true, //nolint:gosec // It only looks, and sends nothing.
		VerifyConnection: func(state tls.ConnectionState) error {
			seen.hostCert = state.PeerCertificates[0].Raw
			return nil
		},
		GetClientCertificate: func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			named = request.AcceptableCAs
			return nil, errSeenEnough
		},
	}).HandshakeContext(ctx)
	// One that asks for no certificate holds no root, which a reload may change.
	if err != nil && !errors.Is(err, errSeenEnough) {
		return seen, fmt.Errorf("no TLS handshake with %s: %w", g.Server, err)
	}

	for _, r := range s.GetRoots() {
		block, _ := pem.Decode([]byte(r.GetText()))
		root, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return seen, err
		}
		if i := slices.IndexFunc(named, func(name []byte) bool { return bytes.Equal(name, root.RawSubject) }); i >= 0 {
			seen.roots, named = append(seen.roots, r.GetGeneration()), slices.Delete(named, i, i+1)
		}
	}
	seen.stray = slices.ContainsFunc(named, func(name []byte) bool { return bytes.Contains(name, []byte("Mayfly clients root")) })
	return seen, nil
}

// lookAtSSHD asks sshd for its configuration, since it reads the files named
// there at each login, and looks at the host certificate that it presents.
func (g *guard) lookAtSSHD(ctx context.Context, s *client.State) (seen sight, err error) {
	program, _ := exec.LookPath("sshd")
	out, err := exec.CommandContext(ctx, cmp.Or(program, "/usr/sbin/sshd"), "-T", "-f", g.SSHDConfig).CombinedOutput()
	if err != nil {
		return seen, fmt.Errorf("`sshd -T -f %s` failed: %w: %.300s", g.SSHDConfig, err, out)
	}
	settings := map[string]string{}
	for line := range strings.Lines(string(out)) {
		keyword, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		settings[strings.ToLower(keyword)] = value // Releases differ in its case.
	}
	names := func(keyword, want string) bool {
		path := settings[keyword]
		a, errA := filepath.EvalSymlinks(path)
		b, errB := filepath.EvalSymlinks(want)
		return path == want || errA == nil && errB == nil && a == b
	}
	if !names("trustedusercakeys", g.Roots) {
		return seen, fmt.Errorf("%s does not say `TrustedUserCAKeys %s`, or another such line comes first", g.SSHDConfig, g.Roots)
	}
	seen.roots = s.Generations()
	enforces := names("revokedkeys", g.Revoked)
	g.Report(func(r *pb.Report) { r.Enforces = enforces })
	if !enforces {
		return seen, fmt.Errorf("%s does not say `RevokedKeys %s`, so revoked certificates still log in", g.SSHDConfig, g.Revoked)
	}
	if !g.KeepHostCert {
		return seen, nil
	}

	conn, err := g.dial(ctx)
	if err != nil {
		return seen, err
	}
	defer conn.Close()
	_, _, _, _ = ssh.NewClientConn(conn, g.Server, &ssh.ClientConfig{HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
		seen.hostCert = key.Marshal()
		return errSeenEnough
	}})
	return seen, nil
}
