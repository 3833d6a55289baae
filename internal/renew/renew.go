// Package renew keeps a credential fresh for as long as it is used. Start at [Cache].
package renew

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const (
	fetchTimeout = 10 * time.Second
	// minGap keeps a very short certificate, or a failing CA, from causing a flood of requests.
	minGap = 500 * time.Millisecond
	// A credential is not handed out within expiryMargin of its expiry, because a handshake takes time.
	expiryMargin = 500 * time.Millisecond
)

// A Term says how long a credential lasts, and whether it may be renewed early.
type Term struct {
	Lifetime time.Duration // by the CA's clock, which may differ from ours
	Rationed bool          // The next credential uses up a quota or an approval, so it waits until it is needed.
}

// TermOf returns the term of a reply's credential.
func TermOf(reply *pb.IssueResponse) Term {
	lifetime := reply.GetExpiresAt().AsTime().Sub(reply.GetIssuedAt().AsTime())
	return Term{Lifetime: lifetime, Rationed: reply.GetRationed()}
}

// Now returns the time without a monotonic reading, because the monotonic clock stops while a sandbox is suspended.
func Now() time.Time { return time.Now().Round(0) }

// Usable reports whether a credential with this expiry may still be handed out.
func Usable(expires time.Time) bool { return time.Until(expires) > expiryMargin }

// Next returns when to renew a credential with this expiry: after half to two thirds of the time that is left.
// That spreads out the renewals of a fleet, and retries a failed renewal more often as the expiry comes closer.
func Next(expires time.Time) time.Time {
	fraction := 0.5 + rand.Float64()/6 //nolint:gosec // Jitter is no secret.
	return Now().Add(max(minGap, time.Duration(float64(time.Until(expires))*fraction)))
}

// Refused reports whether the CA has said no. A rate limit counts as a refusal elsewhere, but says only "not now".
func Refused(err error) bool {
	reason := ca.ReasonOf(err)
	return reason.Refusal() && !reason.Allows(ca.RetryLater)
}

// A Cache holds one credential. It fetches on first use, and renews in the
// background for as long as each credential gets used, so an idle program holds
// nothing that is valid.
type Cache[T any] struct {
	Life  context.Context //nolint:containedctx // It ends renewals.
	Fetch func(context.Context) (*T, Term, error)
	// Rationed, unless it is nil, reports whether the grant has become rationed since the last fetch.
	Rationed func() bool

	mu       sync.Mutex // It guards the fields below.
	current  *T
	expires  time.Time
	next     time.Time     // No fetch starts before this time.
	used     bool          // Get was called since current was fetched.
	err      error         // the error of the last fetch
	fetching chan struct{} // It is nil unless a fetch is under way, and is closed when that fetch ends.
	timer    *time.Timer
}

// Get returns a valid credential, and waits for one if need be.
func (c *Cache[T]) Get(ctx context.Context) (*T, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.used = true
	for {
		if !Now().Before(c.next) {
			c.start()
		}
		fetching := c.fetching
		if c.valid() || fetching == nil {
			break
		}
		c.mu.Unlock()
		select {
		case <-fetching:
		case <-ctx.Done():
		}
		c.mu.Lock()
		// Another caller may have used and dropped the new credential before this one woke.
		dropped := c.current == nil && c.err == nil
		if !dropped || ctx.Err() != nil {
			break
		}
	}
	switch {
	case c.valid():
		return c.current, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case c.err != nil:
		return nil, c.err
	default:
		return nil, ca.Errorf(ca.Unreachable, "the certificate expired on its way from the CA").WithHint("try again")
	}
}

// Empty reports whether the cache neither holds a valid credential nor is fetching one.
func (c *Cache[T]) Empty() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.valid() && c.fetching == nil
}

// Drop discards a credential that can no longer be used, so that the next Get fetches at once.
func (c *Cache[T]) Drop(credential *T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == credential {
		c.current = nil
		c.next = time.Time{}
	}
}

func (c *Cache[T]) valid() bool { return c.current != nil && Now().Before(c.expires) }

// start begins a fetch, unless one is under way or it would use up a quota or an approval early. The caller holds mu.
func (c *Cache[T]) start() {
	if c.fetching != nil {
		return
	}
	if c.valid() && c.Rationed != nil && c.Rationed() {
		return
	}
	c.fetching = make(chan struct{})
	go c.fetch()
}

// fetch stores the result of one call of Fetch, and wakes the callers that wait for it.
func (c *Cache[T]) fetch() {
	ctx, cancel := context.WithTimeout(c.Life, fetchTimeout)
	defer cancel()
	asked := Now()
	credential, term, err := c.Fetch(ctx)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.err = err
	if err == nil {
		c.current = credential
		c.expires = asked.Add(term.Lifetime - expiryMargin)
		c.used = false
	} else if Refused(err) {
		// A refusal takes effect at once, even if the old credential is still valid.
		c.current = nil
		c.expires = time.Time{}
	}
	if c.timer != nil {
		c.timer.Stop()
	}
	c.next = c.expires
	if !term.Rationed {
		c.scheduleRenewal()
	}
	close(c.fetching)
	c.fetching = nil
}

// scheduleRenewal sets the time of the next fetch, which happens only if the credential is used. The caller holds mu.
func (c *Cache[T]) scheduleRenewal() {
	c.next = Now().Add(minGap)
	if c.valid() {
		c.next = Next(c.expires)
	}
	c.timer = time.AfterFunc(time.Until(c.next), func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.used && c.valid() && c.Life.Err() == nil {
			c.start()
		}
	})
}
