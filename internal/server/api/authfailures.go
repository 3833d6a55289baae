package api

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/peer"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/plumbing/syncmap"
)

const (
	authFailureBurst = 100 // how often one source may fail to authenticate at once
	authFailureRate  = 10  // how often it may fail each second after that
	// maxSuspectLookups is how many calls are authenticated at a time for all the sources that have failed recently.
	maxSuspectLookups = 2
)

// An authFailureLimiter protects the store from the lookups of a client that keeps failing to authenticate. It counts
// by connection, because honest callers may share the client's address, and a new connection costs a handshake.
type authFailureLimiter struct {
	failing syncmap.Map[source, *rate.Limiter]
	cleanup rate.Sometimes
	lookups chan struct{} // a semaphore of size maxSuspectLookups
}

func newAuthFailureLimiter() *authFailureLimiter {
	return &authFailureLimiter{
		cleanup: rate.Sometimes{Interval: authFailureBurst / authFailureRate * time.Second},
		lookups: make(chan struct{}, maxSuspectLookups),
	}
}

// A source is what failures are counted for.
type source struct {
	connection string     // the TCP peer's address and port
	client     netip.Addr // separates the clients that share a proxy's connection
}

func sourceOf(ctx context.Context, client netip.Addr) source {
	if p, ok := peer.FromContext(ctx); ok {
		return source{connection: p.Addr.String(), client: client}
	}
	return source{client: client}
}

// allow refuses a source that has used up its allowance of failures.
func (l *authFailureLimiter) allow(from source) error {
	if allowance, failed := l.failing.Load(from); failed && allowance.Tokens() < 1 {
		return ca.Errorf(ca.RateLimited, "too many calls on this connection failed to authenticate").
			WithRetry(0, ", with a valid key or token")
	}
	return nil
}

// awaitLookup makes a source that has failed recently wait for its turn, so that many such sources together cannot
// fill the store's queue. The caller ends the turn with done, which it may call more than once.
func (l *authFailureLimiter) awaitLookup(ctx context.Context, from source) (done func(), err error) {
	if _, failed := l.failing.Load(from); !failed {
		return func() {}, nil
	}
	select {
	case l.lookups <- struct{}{}:
		return sync.OnceFunc(func() { <-l.lookups }), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// record counts err against the source if it is a failure to authenticate.
func (l *authFailureLimiter) record(from source, err error) {
	reason := ca.ReasonOf(err)
	if reason != ca.UnknownCaller && reason != ca.BearerInvalid && reason != ca.TokenInvalid {
		return
	}
	allowance, _ := l.failing.LoadOrStore(from, rate.NewLimiter(authFailureRate, authFailureBurst))
	allowance.Allow()
	l.cleanup.Do(l.forgetRecovered)
}

// forgetRecovered drops the sources whose allowance is full again.
func (l *authFailureLimiter) forgetRecovered() {
	for from, allowance := range l.failing.All {
		if allowance.Tokens() >= authFailureBurst {
			l.failing.Delete(from)
		}
	}
}
