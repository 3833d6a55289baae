package guard

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/plumbing/netconn"
)

// errStopHandshake ends a handshake once the guard has learnt what it needs.
var errStopHandshake = errors.New("the guard needs no more of the handshake")

// dial connects to the server, and gives the connection the deadline of ctx.
func dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the server: %w", err)
	}
	deadline, _ := ctx.Deadline()
	return conn, conn.SetDeadline(deadline)
}

// dialForTLS returns a connection on which the server expects a TLS handshake.
func (g *guard) dialForTLS(ctx context.Context, s *client.State) (net.Conn, error) {
	conn, err := dial(ctx, g.Server)
	if err != nil {
		return nil, err
	}
	if !isPostgres(s) {
		return conn, nil
	}
	if agreed, err := netconn.AskPostgresForTLS(conn); !agreed {
		_ = conn.Close()
		return nil, errors.Join(fmt.Errorf("PostgreSQL at %s does not offer TLS", g.Server), err)
	}
	return conn, nil
}

// observeTLS starts a handshake, in which the server presents its certificate and names the CAs that it trusts.
func (g *guard) observeTLS(ctx context.Context, s *client.State) (seen observed, err error) {
	conn, err := g.dialForTLS(ctx, s)
	if err != nil {
		return seen, err
	}
	defer conn.Close()
	var subjects [][]byte // of the CAs that the server trusts
	err = tls.Client(conn, &tls.Config{
		ServerName:         s.GetHosts()[0],
		InsecureSkipVerify: true, //nolint:gosec // The guard sends nothing on this connection.
		VerifyConnection: func(state tls.ConnectionState) error {
			seen.hostCert = state.PeerCertificates[0].Raw
			return nil
		},
		GetClientCertificate: func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			subjects = request.AcceptableCAs
			return nil, errStopHandshake
		},
	}).HandshakeContext(ctx)
	// The handshake completes if the server asks for no client certificate.
	// That is not an error here: such a server trusts no root, and a reload may change that.
	if err != nil && !errors.Is(err, errStopHandshake) {
		return seen, fmt.Errorf("no TLS handshake with %s: %w", g.Server, err)
	}

	indexOf := func(cert *x509.Certificate) int {
		return slices.IndexFunc(subjects, func(subject []byte) bool { return bytes.Equal(subject, cert.RawSubject) })
	}
	for _, r := range s.GetRoots() {
		block, _ := pem.Decode([]byte(r.GetText()))
		if block == nil {
			return seen, errors.New("the CA sent a root that is not in PEM")
		}
		root, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return seen, err
		}
		if i := indexOf(root); i >= 0 {
			seen.roots = append(seen.roots, r.GetGeneration())
			subjects = slices.Delete(subjects, i, i+1)
		}
	}
	seen.lacksTestCert = g.testCert != nil && indexOf(g.testCert.pair.Leaf) < 0
	// The current roots were taken out of the list above, so any Mayfly root that is left counts as retired.
	seen.trustsRetiredRoot = slices.ContainsFunc(subjects, func(subject []byte) bool {
		return bytes.Contains(subject, []byte(pki.RootTitle(string(rotation.ForClients))))
	})
	return seen, nil
}
