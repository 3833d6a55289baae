package guard

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// CertificateHeader is the header in which nginx sends the client's certificate, $ssl_client_escaped_cert.
const CertificateHeader = "X-Client-Certificate"

// maxRequest is the size of the largest message that the guard reads from a local program.
const maxRequest = 1 << 20

// serveSocket starts to answer either nginx or the command wrapper on the guard's socket.
func (g *guard) serveSocket(ctx context.Context, group *errgroup.Group) error {
	// A guard that crashed may have left its socket. This guard holds the lock, so no other is using the socket.
	_ = os.Remove(g.Socket)
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", g.Socket)
	if err != nil {
		return fmt.Errorf("%w; a socket's path can have about 100 bytes, so check --dir", err)
	}
	// nginx's workers and the agents' accounts must be able to connect.
	// Any local user can therefore have a certificate checked or, for sshd, have a command recorded
	// under a certificate that the user has seen. Neither gives access to anything.
	if err := os.Chmod(g.Socket, 0o666); err != nil { //nolint:gosec // See above.
		return errors.Join(err, listener.Close())
	}
	mux := http.NewServeMux()
	if g.isSSH {
		mux.HandleFunc("POST /command", g.handleCommand)
	} else {
		mux.HandleFunc("/check", g.handleCheck)
		// Checks read the feed's latest state, so the guard can confirm each revision as soon as it arrives.
		go g.Each(func(s *client.State) { g.Report(func(r *pb.Report) { r.Revision = s.GetRevision() }) })
	}
	server := &http.Server{
		Handler:           http.MaxBytesHandler(mux, maxRequest),
		ReadHeaderTimeout: callTimeout,
		MaxHeaderBytes:    64 << 10,
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	group.Go(func() error {
		if err := server.Serve(listener); ctx.Err() == nil {
			return err
		}
		return nil
	})
	return nil
}

// handleCheck answers nginx's auth_request, for a certificate whose chain nginx has verified.
func (g *guard) handleCheck(w http.ResponseWriter, r *http.Request) {
	var err error = ca.Errorf(ca.UnknownCaller, "no certificate in the header %s", CertificateHeader)
	text, _ := url.PathUnescape(r.Header.Get(CertificateHeader))
	if block, _ := pem.Decode([]byte(text)); block != nil {
		if cert, parseErr := x509.ParseCertificate(block.Bytes); parseErr == nil {
			err = g.checkCertificate(cert, r.Header.Get(VersionHeader))
		}
	}
	w.Header().Set("Cache-Control", "no-store")
	switch ca.ReasonOf(err) {
	case "":
		w.WriteHeader(http.StatusNoContent)
	case ca.FeedStale: // nginx logs this status, and answers its client with 500.
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	default:
		http.Error(w, err.Error(), http.StatusForbidden)
	}
}

// checkCertificate fails if the certificate must be refused. version is that of nginx's configuration.
func (g *guard) checkCertificate(cert *x509.Certificate, version string) error {
	if cert.Equal(g.testCert.pair.Leaf) {
		g.testCert.askedVersion.Store(&version)
		return protocol.RevokedCertificate()
	}
	return g.Check(cert)
}
