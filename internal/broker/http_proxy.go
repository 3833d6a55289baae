package broker

import (
	"context"
	"net"
	"net/http"
	"time"

	"github.com/mayfly-ca/mayfly/internal/broker/proxy"
)

// OwnHost is the host at which the proxy answers for itself.
const OwnHost = proxy.OwnHost

// serveProxy runs the HTTP proxy until l is closed. With the password "", every client is served.
func (b *Broker) serveProxy(l net.Listener, password string) {
	proxy.Proxy{Session: proxySession{b}, Log: b.log, Password: password}.Serve(b.life, l)
}

// proxySession implements [proxy.Session].
type proxySession struct{ *Broker }

func (s proxySession) CheckAuthority(ctx context.Context, authority string) error {
	_, _, err := s.routeForAuthority(ctx, authority)
	return err
}

func (s proxySession) Exchange(req *http.Request, proposed proxy.Request) (proxy.Exchange, error) {
	r, host, err := s.routeForAuthority(req.Context(), req.Host)
	if err != nil {
		return nil, err
	}
	exchange, err := s.exchange(req, r, host, Request(proposed))
	if err != nil {
		return nil, err
	}
	return exchange, nil
}

func (s proxySession) Prepare(ctx context.Context, destination string, proposed proxy.Request) (proxy.Prepared, error) {
	r, err := s.route(ctx, destination)
	if err != nil {
		return proxy.Prepared{}, err
	}
	cred, err := s.prepare(ctx, r, Request(proposed))
	if err != nil {
		return proxy.Prepared{}, err
	}
	expires := cred.expires.UTC().Truncate(time.Second)
	return proxy.Prepared{Usage: r.usage(), Login: cred.login, Serial: cred.serial, Expires: expires}, nil
}

func (s proxySession) Listing() (any, error) { return s.Destinations() }
