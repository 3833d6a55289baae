package broker

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

const (
	// idleFor is below the 5 seconds of the most impatient servers, so that none hangs up on a request.
	idleFor    = 4 * time.Second
	maxIdle    = 256
	maxHeaders = 64 << 10
)

func (r *route) newPool(cert *tls.Certificate) *http.Transport {
	return &http.Transport{
		DialTLSContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			host, _, _ := net.SplitHostPort(address)
			return r.dialTLS(ctx, host, cert)
		},
		// With a JWT the transport unpacks replies, so that they can be searched for it.
		DisableCompression:  cert != nil,
		MaxIdleConnsPerHost: maxIdle, IdleConnTimeout: idleFor, MaxResponseHeaderBytes: 16 * maxHeaders, ExpectContinueTimeout: time.Second,
	}
}

// An Exchange is one HTTP request and its reply, with a credential. As a
// transport it follows no redirect, and ignores the address in the request.
type Exchange struct {
	// Context is the one to send the request in. It ends if the session may not go on.
	Context context.Context //nolint:containedctx // An exchange is one request.
	// Close must be called once the reply is read.
	Close func()

	route       *route
	asked, host string
	credential  *credential
	connected   atomic.Bool // It is set once the request has a connection, and so may have been sent.
}

// ExchangeWith readies an exchange with a destination's host, or for "" its first.
func (b *Broker) ExchangeWith(req *http.Request, destination, host string, terms Request) (*Exchange, error) {
	r, host, err := b.routeTo(req.Context(), destination, host, overHTTP)
	if err != nil {
		return nil, err
	}
	req.Host = destination
	return b.exchange(req, r, host, terms)
}

func (b *Broker) exchange(req *http.Request, r *route, host string, terms Request) (_ *Exchange, err error) {
	for _, method := range slices.Concat([]string{req.Method}, req.Header["X-Http-Method-Override"], req.Header["X-Http-Method"], req.Header["X-Method-Override"]) {
		if slices.ContainsFunc([]string{http.MethodTrace, "TRACK", http.MethodConnect}, func(m string) bool { return strings.EqualFold(m, method) }) {
			return nil, ca.Errorf(ca.Forbidden, "the broker does not send %s", strings.ToUpper(method)).WithHint("use another method")
		}
	}
	e := &Exchange{route: r, asked: req.Host, host: host}
	if e.credential, err = b.claim(req.Context(), r, terms); err != nil {
		return nil, err
	}
	ctx, end, err := b.begin(req.Context(), r, e.credential)
	if err != nil {
		b.release(e.credential)
		return nil, err
	}
	e.Context = ctx
	e.Close = sync.OnceFunc(func() {
		end()
		if !e.connected.Load() {
			b.release(e.credential)
		}
	})
	return e, nil
}

// RoundTrip sends req, which it changes.
func (e *Exchange) RoundTrip(req *http.Request) (*http.Response, error) {
	req.URL.Scheme, req.URL.Opaque, req.URL.User, req.URL.Host = "https", "", nil, e.route.address(e.host)
	req.Host = strings.TrimSuffix(req.URL.Host, ":443")
	// After any other upgrade the agent could send requests that the broker never sees.
	if !strings.EqualFold(strings.Join(req.Header["Upgrade"], ","), "websocket") {
		delete(req.Header, "Upgrade")
		delete(req.Header, "Connection")
	}
	token := e.credential.token
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
		maskRequest(req, token)
	}
	if e.credential.singleUse {
		trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { e.connected.Store(true) }}
		req = req.WithContext(httptrace.WithClientTrace(req.Context(), trace))
	}
	resp, err := e.credential.poolFor(e.route).RoundTrip(req)
	if err != nil {
		return nil, e.Failure(err)
	}
	if token != "" {
		maskReply(resp, token)
	}
	// The agent could not follow a redirect to the server's own address: it has no credential.
	if location := resp.Header.Get("Location"); location != "" {
		if to, err := url.Parse(location); err == nil && to.Scheme == "https" && strings.EqualFold(strings.TrimSuffix(to.Host, ":443"), req.Host) {
			to.Scheme, to.Host = "http", e.asked
			resp.Header.Set("Location", to.String())
		}
	}
	return resp, nil
}

// Failure gives an error in sending or in reading the reply its reason.
func (e *Exchange) Failure(err error) error {
	failure := ca.AsError(e.route.unreachable(e.Context, err))
	if e.credential.token == "" {
		return failure
	}
	// The transport quotes a reply that it cannot parse.
	return ca.Errorf(failure.Reason, "%s", maskText(failure.Message, e.credential.token)).WithHint("%s", failure.Hint)
}
