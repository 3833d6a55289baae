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

	"github.com/mayfly-ca/mayfly/ca/pki"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/ca/rotation"
)

var errSeenEnough = errors.New("seen enough")

func dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the server: %w", err)
	}
	deadline, _ := ctx.Deadline()
	return conn, conn.SetDeadline(deadline)
}

// lookAtTLS starts a handshake, in which a server names the CAs that it trusts.
func (g *guard) lookAtTLS(ctx context.Context, s *client.State) (seen sight, err error) {
	conn, err := g.dialTLS(ctx, s)
	if err != nil {
		return seen, err
	}
	defer conn.Close()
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
	seen.lacksProbe = g.probe != nil && !slices.ContainsFunc(named, func(name []byte) bool {
		return bytes.Equal(name, g.probe.pair.Leaf.RawSubject)
	})
	seen.stray = slices.ContainsFunc(named, func(name []byte) bool {
		return bytes.Contains(name, []byte(pki.RootTitle(string(rotation.ForClients))))
	})
	return seen, nil
}
