package httpproxy

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/mayfly-ca/mayfly/ca"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// get requests the path through a proxy in front of the handler. The forwarding ends with ctx.
func get(ctx context.Context, t *testing.T, handler http.HandlerFunc, path string, header http.Header) *http.Response {
	t.Helper()
	cert := NewServerCert(t, Dir(t))
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{cert.Pair}}
	server.StartTLS()
	t.Cleanup(server.Close)
	address := server.Listener.Addr().String()
	pool := NewTransport(func(ctx context.Context, host string) (net.Conn, error) {
		dialer := tls.Dialer{Config: &tls.Config{RootCAs: cert.Roots, ServerName: host}}
		return dialer.DialContext(ctx, "tcp", address)
	}, false)
	t.Cleanup(pool.CloseIdleConnections)
	transport := transportFunc(func(r *http.Request) (*http.Response, error) {
		r.URL.Scheme, r.URL.Host = "https", address
		AllowOnlyWebSocket(r.Header)
		return pool.RoundTrip(r)
	})
	proxy := httptest.NewUnstartedServer(nil)
	proxy.Config = NewServer(ctx, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := Forward(r.Context(), w, r, transport); err != nil {
			WriteError(w, ca.Errorf(ca.ServerUnreachable, "%v", err))
		}
	}))
	proxy.Start()
	t.Cleanup(proxy.Close)

	req := Must(http.NewRequestWithContext(t.Context(), http.MethodGet, proxy.URL+path, nil))(t)
	req.Header = header
	resp, err := proxy.Client().Do(req)
	Check(t, err)
	return resp
}

func TestForwardKeepsTheQueryAndDropsHopByHopHeaders(t *testing.T) {
	echo := func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.URL.RawQuery, r.Header["X-Kept"], r.Header["X-Hop"], r.Header["Upgrade"])
	}
	header := http.Header{"X-Kept": {"a"}, "X-Hop": {"b"}, "Connection": {"X-Hop, Upgrade"}, "Upgrade": {"h2c"}}
	resp := get(t.Context(), t, echo, "/?x=1;y", header)
	defer resp.Body.Close()
	Equal(t, "what the server saw", string(Must(io.ReadAll(resp.Body))(t)), "x=1;y[a] [] []")
}

func TestAReplyIsStreamedAndDoesNotLookCompleteOnceCutOff(t *testing.T) {
	ctx, cut := context.WithCancel(t.Context())
	defer cut()
	resp := get(ctx, t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "first")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}, "/", http.Header{})
	defer resp.Body.Close()
	body := bufio.NewReader(resp.Body)
	Equal(t, "the first line", Must(body.ReadString('\n'))(t), "first\n")
	cut()
	_, err := io.ReadAll(body)
	Fails(t, err, "unexpected EOF")
}

func TestAFailureIsAnsweredWithItsReasonAndStatus(t *testing.T) {
	hangUp := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	resp := get(t.Context(), t, hangUp, "/", http.Header{})
	defer resp.Body.Close()
	Equal(t, "the status", resp.StatusCode, http.StatusBadGateway)
	Equal(t, ReasonHeader, resp.Header.Get(ReasonHeader), string(ca.ServerUnreachable))
	Contains(t, string(Must(io.ReadAll(resp.Body))(t)), `{"error":{"reason":"SERVER_UNREACHABLE"`)
}

func TestUnsafeMethodsAreFoundInOverridesToo(t *testing.T) {
	for want, r := range map[string]*http.Request{
		"":      {Method: http.MethodPost, Header: http.Header{"X-Http-Method": {"DELETE"}}},
		"TRACE": {Method: "trace"},
		"TRACK": {Method: http.MethodPost, Header: http.Header{"X-Method-Override": {"Track"}}},
	} {
		Equal(t, "the unsafe method", UnsafeMethod(r), want)
	}
}

func TestMaskingDoesNotDependOnHowAReplyIsCutUp(t *testing.T) {
	Seed(t)
	const secret = "abab-secret-ab"
	part := rapid.SampledFrom([]string{secret, secret[:4], secret[:13], "a", "\n", strings.Repeat(".", 50)})
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(part).Draw(t, "parts"), "")
		for _, r := range []io.Reader{
			strings.NewReader(text),
			iotest.OneByteReader(strings.NewReader(text)),
			iotest.DataErrReader(iotest.HalfReader(strings.NewReader(text))),
		} {
			body := &maskedBody{body: io.NopCloser(r), secret: []byte(secret), buffer: make([]byte, 64)}
			Equal(t, "the reply", string(Must(io.ReadAll(body))(t)), MaskText(text, secret))
		}
	})
}
