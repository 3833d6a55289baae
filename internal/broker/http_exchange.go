package broker

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/httpproxy"
)

// An Exchange is one HTTP request and its reply, with a credential. As an [http.RoundTripper]
// it follows no redirect, and ignores the address in the request.
type Exchange struct {
	ctx   context.Context //nolint:containedctx // An exchange is one request.
	close func()

	route      *route
	authority  string // the host and port that the agent asked for
	host       string // the host to which the request goes
	credential *credential
	connected  atomic.Bool // It is set once the request has a connection, and so may have been sent.
}

// ExchangeWith prepares an exchange with a host of the destination, or for "" with its first host.
func (b *Broker) ExchangeWith(req *http.Request, destination, host string, proposed Request) (*Exchange, error) {
	r, host, err := b.routeTo(req.Context(), destination, host, overHTTP)
	if err != nil {
		return nil, err
	}
	req.Host = destination
	return b.exchange(req, r, host, proposed)
}

func (b *Broker) exchange(req *http.Request, r *route, host string, proposed Request) (*Exchange, error) {
	if method := httpproxy.UnsafeMethod(req); method != "" {
		return nil, ca.Errorf(ca.Forbidden, "the broker does not send %s", method).WithHint("use another method")
	}
	cred, err := b.claim(req.Context(), r, proposed)
	if err != nil {
		return nil, err
	}
	ctx, end, err := b.begin(req.Context(), r, cred)
	if err != nil {
		b.release(cred)
		return nil, err
	}
	e := &Exchange{ctx: ctx, route: r, authority: req.Host, host: host, credential: cred}
	e.close = sync.OnceFunc(func() {
		end()
		if !e.connected.Load() {
			b.release(cred)
		}
	})
	return e, nil
}

// Context returns the context in which to send the request. It ends if the session loses the right to the exchange.
func (e *Exchange) Context() context.Context { return e.ctx }

// Close must be called once the reply has been read.
func (e *Exchange) Close() { e.close() }

// RoundTrip sends req with the credential. Unlike most transports, it modifies req.
func (e *Exchange) RoundTrip(req *http.Request) (*http.Response, error) {
	req.URL.Scheme = "https"
	req.URL.Opaque = ""
	req.URL.User = nil
	req.URL.Host = e.route.address(e.host)
	req.Host = strings.TrimSuffix(req.URL.Host, ":443")
	httpproxy.AllowOnlyWebSocket(req.Header)
	token := e.credential.token
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
		httpproxy.MaskRequest(req, signatureOf(token))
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
		httpproxy.MaskReply(resp, signatureOf(token))
	}
	e.rewriteRedirect(resp.Header, req.Host)
	return resp, nil
}

// rewriteRedirect points a redirect to the server's own address back at the proxy.
// The agent could not follow the original, because it has no credential.
func (e *Exchange) rewriteRedirect(header http.Header, server string) {
	location := header.Get("Location")
	if location == "" {
		return
	}
	to, err := url.Parse(location)
	if err == nil && to.Scheme == "https" && strings.EqualFold(strings.TrimSuffix(to.Host, ":443"), server) {
		to.Scheme, to.Host = "http", e.authority
		header.Set("Location", to.String())
	}
}

// Failure gives a reason to an error in sending the request or in reading the reply.
func (e *Exchange) Failure(err error) error {
	failure := ca.AsError(e.route.unreachable(e.ctx, err))
	if e.credential.token == "" {
		return failure
	}
	// The transport quotes a reply that it cannot parse, and that reply may repeat the token.
	message := httpproxy.MaskText(failure.Message, signatureOf(e.credential.token))
	return ca.Errorf(failure.Reason, "%s", message).WithHint("%s", failure.Hint)
}

// signatureOf returns the part of a JWT that makes it a credential.
func signatureOf(token string) string { return token[strings.LastIndexByte(token, '.')+1:] }
