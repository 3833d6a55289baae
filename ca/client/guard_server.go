package client

import (
	"crypto/tls"
	"net/http"

	"github.com/mayfly-ca/mayfly/ca"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// TLSConfig returns a server's configuration that is like base, but requires a client certificate
// under the destination's current roots. base must have the server's certificate.
// From then on the guard confirms each new root to the CA.
func (g *Guard) TLSConfig(base *tls.Config) *tls.Config {
	go g.Each(func(s *State) { g.Report(func(r *pb.Report) { r.Roots = s.Generations() }) })
	config := base.Clone()
	config.ClientAuth = tls.RequireAndVerifyClientCert
	// A resumed TLS session presents no certificate, and could outlive its root.
	config.SessionTicketsDisabled = true
	config.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		current := config.Clone()
		current.ClientCAs = g.State().roots
		return current, nil
	}
	return config
}

// Middleware passes on only the requests whose client certificate passes
// [Guard.Check]. From then on the guard confirms each revocation to the CA.
func (g *Guard) Middleware(next http.Handler) http.Handler {
	go g.Each(func(s *State) {
		g.Report(func(r *pb.Report) {
			r.Enforces = true
			r.Revision = s.GetRevision()
		})
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var err error = ca.Errorf(ca.UnknownCaller, "the request came with no verified client certificate")
		if r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
			err = g.Check(r.TLS.VerifiedChains[0][0])
		}
		if err == nil {
			next.ServeHTTP(w, r)
			return
		}
		status := http.StatusForbidden
		if ca.ReasonOf(err) == ca.FeedStale {
			status = http.StatusServiceUnavailable
		}
		w.Header().Set("Connection", "close") // A new connection can bring a new certificate.
		http.Error(w, string(ca.ReasonOf(err))+": "+err.Error(), status)
	})
}
