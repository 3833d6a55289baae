package api

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/tap"

	"github.com/mayfly-ca/mayfly/ca"
)

// The limits on calls. Those on connections and bytes are the listener's, and each caller's share is admission's.
const (
	// maxMessage has room for the largest policy or webhook body, so that those
	// limits are met first, with their own reasons.
	maxMessage       = 5 << 20
	maxStreams       = 256 // on one connection
	handshakeTimeout = 10 * time.Second
	// receiveTimeout, with the listener's rate, bounds the memory that requests which never end can take.
	receiveTimeout = 10 * time.Second
	idleTimeout    = 10 * time.Minute

	// A connection may fail to say who it is this often at once, and each second.
	strangerBurst, strangerRate = 100, 10
	// strangerLookups is how many calls of connections that have failed so are authenticated at a time.
	strangerLookups = 2
)

type receivingKey struct{}

// limitReceiving ends a call whose request has not arrived in time.
func limitReceiving(ctx context.Context, _ *tap.Info) (context.Context, error) {
	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(receiveTimeout, cancel)
	// A call that is refused unread must not stay in memory until its timer fires.
	stopWatching := context.AfterFunc(ctx, func() { timer.Stop() })
	return context.WithValue(ctx, receivingKey{}, func() {
		timer.Stop()
		stopWatching()
	}), nil
}

func received(ctx context.Context) {
	if stop, ok := ctx.Value(receivingKey{}).(func()); ok {
		stop()
	}
}

// strangers spares the store the lookups of a caller that keeps proving nothing.
// It goes by the connection, since honest callers may share an address with one,
// and a new connection costs a handshake.
type strangers struct {
	failing sync.Map // source → *rate.Limiter
	sweep   rate.Sometimes
	lookups chan struct{} // a semaphore of strangerLookups
}

type source struct {
	connection string
	origin     netip.Addr // behind a proxy, many share the connection
}

func sourceOf(ctx context.Context, origin netip.Addr) source {
	if p, ok := peer.FromContext(ctx); ok {
		return source{p.Addr.String(), origin}
	}
	return source{origin: origin}
}

// queue makes a source that has failed lately wait for its turn, so that many such
// connections together cannot fill the store's queue. The caller ends the turn with done.
func (s *strangers) queue(ctx context.Context, from source) (done func(), err error) {
	if _, failed := s.failing.Load(from); !failed {
		return func() {}, nil
	}
	select {
	case s.lookups <- struct{}{}:
		return sync.OnceFunc(func() { <-s.lookups }), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *strangers) allow(from source) error {
	cached, _ := s.failing.Load(from)
	if l, ok := cached.(*rate.Limiter); ok && l.Tokens() < 1 {
		return ca.Errorf(ca.RateLimited, "too many calls on this connection came with no valid proof").WithRetry(0, ", with a valid key or token")
	}
	return nil
}

func (s *strangers) note(from source, err error) {
	if reason := ca.ReasonOf(err); reason != ca.UnknownCaller && reason != ca.BearerInvalid && reason != ca.TokenInvalid {
		return
	}
	cached, _ := s.failing.LoadOrStore(from, rate.NewLimiter(strangerRate, strangerBurst))
	cached.(*rate.Limiter).Allow() //nolint:forcetypeassert // Nothing else is stored there.
	s.sweep.Do(func() {
		for from, cached := range s.failing.Range {
			if l, ok := cached.(*rate.Limiter); ok && l.Tokens() >= strangerBurst {
				s.failing.Delete(from)
			}
		}
	})
}
