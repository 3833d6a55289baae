package guard

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
)

// The printed nginx configuration sends its version with each check. Raise the
// version when a change to that configuration must reach every server.
const (
	VersionHeader = "X-Mayfly-Configuration"
	NginxVersion  = "2"
)

// testClientName is how the guard's own test requests appear in a server's log.
const testClientName = "mayfly-guard-probe"

// A testCert is a client certificate that the guard always refuses. The guard sends it to nginx,
// to test that nginx asks the guard and obeys the answer.
//
// nginx asks only about a certificate that it trusts, so the guard adds the test certificate to its own server's roots
// file. A certificate from the CA would open the destination's other servers too. The test certificate is self-signed
// and cannot sign another certificate, and its key never leaves the guard's memory.
type testCert struct {
	pair tls.Certificate

	// askedVersion is nil until nginx asks about the current test request.
	// It then holds the version of nginx's configuration.
	askedVersion atomic.Pointer[string]
}

func newTestCert(destination string) (*testCert, error) {
	key, err := pemkey.GenerateP256()
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		// The random part tells this run's certificate from an earlier run's.
		Subject: pkix.Name{
			CommonName:         testClientName + "-" + rand.Text()[:8],
			OrganizationalUnit: []string{destination},
		},
		// The certificate must be valid for as long as the guard runs, however the clock is corrected.
		NotBefore:             time.Unix(0, 0),
		NotAfter:              time.Now().AddDate(100, 0, 0),
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	return &testCert{pair: tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}}, nil
}

// checkNginx fails unless nginx is seen to refuse, at each path, a certificate that the guard refuses.
func (g *guard) checkNginx(ctx context.Context, s *client.State) error {
	for _, path := range g.CheckPaths {
		g.testCert.askedVersion.Store(nil)
		status, err := g.sendTestRequest(ctx, s.GetHosts()[0], path)
		if err != nil {
			return fmt.Errorf("cannot test whether nginx asks the guard: %w", err)
		}
		switch version := g.testCert.askedVersion.Load(); {
		case version == nil:
			return fmt.Errorf("nginx answered %d for %s without asking the guard, "+
				"so revocations may not hold there; put what `%s` prints first in the server block, "+
				"and let no auth_request, satisfy, return or access rule answer before it, "+
				"or give another --check-path", status, path, g.trustCommand(s, "nginx"))
		case *version != NginxVersion:
			return fmt.Errorf("nginx has an old configuration, under which a cache or an error page can admit "+
				"a revoked certificate; %s", g.reinstallHint(s, "nginx"))
		case status != http.StatusForbidden:
			return fmt.Errorf("nginx answered %d and not 403 for %s, though the guard refused the certificate; "+
				"remove any `satisfy any`, or `error_page 403` that changes the status, from that location",
				status, path)
		}
	}
	return g.checkNginxConfig(ctx)
}

// sendTestRequest requests a path with the test certificate, and returns nginx's status code.
func (g *guard) sendTestRequest(ctx context.Context, host, path string) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodHead, "https://"+host+path, nil)
	if err != nil {
		return 0, err
	}
	req.Header.Set("User-Agent", testClientName)
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return dial(ctx, g.Server) },
		TLSClientConfig: &tls.Config{
			InsecureSkipVerify: true, //nolint:gosec // The request holds no secret.
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
				return &g.testCert.pair, nil
			},
		},
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}
