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

// CertificateHeader carries nginx's $ssl_client_escaped_cert to the check.
const CertificateHeader = "X-Client-Certificate"

const maxRequest = 1 << 20

// serve answers on the guard's socket: nginx's checks, or the command wrapper.
func (g *guard) serve(ctx context.Context, group *errgroup.Group) error {
	_ = os.Remove(g.Socket) // A crashed guard's. The lock says that none is live.
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", g.Socket)
	if err != nil {
		return fmt.Errorf("%w; a socket's path can have about 100 bytes, so check --dir", err)
	}
	// nginx's workers and agents' accounts connect. All that they can do is ask about a certificate that they have.
	if err := os.Chmod(g.Socket, 0o666); err != nil { //nolint:gosec // See above.
		return errors.Join(err, listener.Close())
	}
	mux := http.NewServeMux()
	if g.isSSH {
		mux.HandleFunc("POST /command", g.command)
	} else {
		mux.HandleFunc("/check", g.check)
		go g.Each(func(s *client.State) { g.Report(func(r *pb.Report) { r.Revision = s.GetRevision() }) })
	}
	server := &http.Server{Handler: http.MaxBytesHandler(mux, maxRequest), ReadHeaderTimeout: callTimeout, MaxHeaderBytes: 64 << 10}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	group.Go(func() error {
		if err := server.Serve(listener); ctx.Err() == nil {
			return err
		}
		return nil
	})
	return nil
}

// check answers nginx's auth_request, for a certificate whose chain nginx has verified.
func (g *guard) check(w http.ResponseWriter, r *http.Request) {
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
	case ca.FeedStale: // nginx logs this one, and answers 500.
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	default:
		http.Error(w, err.Error(), http.StatusForbidden)
	}
}

func (g *guard) checkCertificate(cert *x509.Certificate, version string) error {
	if cert.Equal(g.probe.pair.Leaf) {
		g.probe.asked.Store(&version)
		return protocol.RevokedCertificate()
	}
	return g.Check(cert)
}
