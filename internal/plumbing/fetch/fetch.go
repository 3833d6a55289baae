// Package fetch makes the CA's outgoing HTTP calls. No call follows a redirect or reads without a limit.
package fetch

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"github.com/mayfly-ca/mayfly/internal/plumbing/textfile"
)

// timeout bounds one call.
const timeout = 5 * time.Second

// Transport returns a transport that trusts the certificates in rootsFile or, if that is "", the system's roots.
func Transport(rootsFile string) (*http.Transport, error) {
	t := &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12},
		MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute, DisableCompression: true,
	}
	if rootsFile == "" {
		return t, nil
	}
	roots, err := textfile.ReadFile(rootsFile, 1<<20)
	if err != nil {
		return nil, fmt.Errorf("read ca_cert: %w", err)
	}
	t.TLSClientConfig.RootCAs = x509.NewCertPool()
	if !t.TLSClientConfig.RootCAs.AppendCertsFromPEM(roots) {
		return nil, fmt.Errorf("%s holds no PEM certificate; give the CA that signed the server's own certificate",
			rootsFile)
	}
	return t, nil
}

// Secure reports whether address is an HTTPS URL or an HTTP URL on loopback, so that nobody on the network can read
// or answer a call to it.
func Secure(address string) bool {
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || u.User != nil || u.Fragment != "" {
		return false
	}
	ip, _ := netip.ParseAddr(u.Hostname())
	return u.Scheme == "https" || u.Scheme == "http" && (ip.IsLoopback() || u.Hostname() == "localhost")
}

// A Reply is a whole response.
type Reply struct {
	Status int
	Header http.Header
	Body   []byte
}

// Get makes a GET request. It fails if the body is longer than limit bytes, but not because of the HTTP status.
func Get(
	ctx context.Context, transport http.RoundTripper, address string, header http.Header, limit int64,
) (*Reply, error) {
	return do(ctx, transport, http.MethodGet, address, header, nil, limit)
}

// Post is [Get] for a request with a body.
func Post(
	ctx context.Context, transport http.RoundTripper, address string, header http.Header, body []byte, limit int64,
) (*Reply, error) {
	return do(ctx, transport, http.MethodPost, address, header, bytes.NewReader(body), limit)
}

func do(
	ctx context.Context, transport http.RoundTripper, method, address string, header http.Header,
	content io.Reader, limit int64,
) (*Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, address, content)
	if err != nil {
		return nil, err
	}
	req.Header = header
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, limit+1))
	if int64(len(body)) > limit {
		err = fmt.Errorf("the reply is larger than %d KiB", limit>>10)
	}
	return &Reply{Status: resp.StatusCode, Header: resp.Header, Body: body}, err
}
