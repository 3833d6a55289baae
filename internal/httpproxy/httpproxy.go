// Package httpproxy forwards HTTP requests for a program that adds a credential to them. It knows nothing of
// sessions or of the policy: its caller decides where a request goes, and with which credential.
//
// Start at [Forward], which streams one request and its reply through a transport such as that of [NewTransport].
// [MaskRequest] and [MaskReply] keep a secret out of the reply, and [WriteError] answers a request that failed.
package httpproxy

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"time"
)

const (
	// idleTimeout is below the 5 seconds after which the most impatient servers close an idle connection,
	// so that no server closes a connection just as a request is sent on it.
	idleTimeout       = 4 * time.Second
	maxIdlePerHost    = 256
	readHeaderTimeout = 10 * time.Second
	maxRequestHeaders = 64 << 10
	maxReplyHeaders   = 16 * maxRequestHeaders
)

// discardLog drops net/http's own log. When a connection fails, its client either is told or has gone.
var discardLog = log.New(io.Discard, "", 0)

// NewServer returns a server for a proxy's handler. The contexts of its requests end when ctx does.
func NewServer(ctx context.Context, handler http.Handler) *http.Server {
	return &http.Server{
		Handler:                      handler,
		BaseContext:                  func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout:            readHeaderTimeout,
		MaxHeaderBytes:               maxRequestHeaders,
		ErrorLog:                     discardLog,
		DisableGeneralOptionsHandler: true,
	}
}

// NewTransport returns a pool of the connections that dialTLS opens and verifies.
// Set decompress if the replies will be masked, since a secret cannot be found in a compressed body.
func NewTransport(dialTLS func(ctx context.Context, host string) (net.Conn, error), decompress bool) *http.Transport {
	return &http.Transport{
		DialTLSContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			host, _, _ := net.SplitHostPort(address)
			return dialTLS(ctx, host)
		},
		DisableCompression:     !decompress,
		MaxIdleConnsPerHost:    maxIdlePerHost,
		IdleConnTimeout:        idleTimeout,
		MaxResponseHeaderBytes: maxReplyHeaders,
		ExpectContinueTimeout:  time.Second,
	}
}

// Forward sends r through the transport, which must set the server's address, and streams the reply to w.
// It drops hop-by-hop and X-Forwarded headers, leaves the query as it came, and carries an upgraded connection.
//
// If Forward returns an error, the caller should answer with it. If ctx ends during the reply, Forward
// aborts the handler with [http.ErrAbortHandler].
func Forward(ctx context.Context, w http.ResponseWriter, r *http.Request, transport http.RoundTripper) error {
	if r.ContentLength != 0 {
		// A server may answer before it has read the whole request.
		_ = http.NewResponseController(w).EnableFullDuplex()
	}
	var failure error
	proxy := &httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.Out.URL.RawQuery = r.In.URL.RawQuery },
		Transport:    transport,
		BufferPool:   &buffers,
		ErrorLog:     discardLog,
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { failure = err },
	}
	proxy.ServeHTTP(w, r.WithContext(ctx))
	if failure == nil && ctx.Err() != nil {
		// A reply that was cut off must not look complete, even if the server had time to end it.
		panic(http.ErrAbortHandler)
	}
	return failure
}

// AllowOnlyWebSocket removes a request for any other upgrade. After such an upgrade, the client could
// send requests that the proxy never sees.
func AllowOnlyWebSocket(header http.Header) {
	if !strings.EqualFold(strings.Join(header["Upgrade"], ","), "websocket") {
		delete(header, "Upgrade")
		delete(header, "Connection")
	}
}

// UnsafeMethod returns, in upper case, a method of r that must not be forwarded with a credential, or "".
// TRACE and TRACK echo the credential, and CONNECT opens a tunnel. Headers that override the method count too.
func UnsafeMethod(r *http.Request) string {
	methods := slices.Concat(
		[]string{r.Method},
		r.Header["X-Http-Method-Override"], r.Header["X-Http-Method"], r.Header["X-Method-Override"],
	)
	for _, method := range methods {
		for _, unsafe := range [...]string{http.MethodTrace, "TRACK", http.MethodConnect} {
			if strings.EqualFold(method, unsafe) {
				return unsafe
			}
		}
	}
	return ""
}
