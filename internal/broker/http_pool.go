package broker

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"

	"github.com/mayfly-ca/mayfly/internal/httpproxy"
)

// A routePool is a pool of connections, with the route under which their servers were verified.
type routePool struct {
	*http.Transport

	route *route
}

// newPool returns a pool whose connections present cert. With a nil cert the pool is for requests that carry a JWT,
// and it decompresses the replies so that the JWT can be masked in them.
func (r *route) newPool(cert *tls.Certificate) *http.Transport {
	dialTLS := func(ctx context.Context, host string) (net.Conn, error) { return r.dialTLS(ctx, host, cert) }
	return httpproxy.NewTransport(dialTLS, cert == nil)
}

// poolFor returns the pool for a request with this credential. It never reuses the connections of an earlier
// route, whose servers may no longer be trusted. Those connections close once they are idle.
func (c *credential) poolFor(r *route) *http.Transport {
	if c.singleUse {
		// A transport sends a request again if a reused connection breaks, so this transport reuses none.
		transport := r.newPool(c.tls)
		transport.DisableKeepAlives = true
		return transport
	}
	if c.tls == nil {
		return r.tokenPool()
	}
	old := c.pool.Load()
	if old != nil && old.route == r {
		return old.Transport
	}
	fresh := &routePool{Transport: r.newPool(c.tls), route: r}
	c.pool.CompareAndSwap(old, fresh)
	return fresh.Transport
}
