package client

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

const (
	fetchTimeout = 10 * time.Second
	// minGap keeps a very short certificate, or a failing CA, from causing a storm.
	minGap = 500 * time.Millisecond
	// A credential is not handed out in its last moments: a handshake takes time.
	lastMoments = 500 * time.Millisecond
)

// A term is how a credential may be kept.
type term struct {
	lifetime time.Duration // by the CA's clock, which may differ from ours
	rationed bool          // the next spends a quota or an approval, and must wait until it is needed
}

// A renewing holds one credential. It fetches on first use, and renews in the
// background for as long as each credential gets used, so an idle program holds
// nothing that is valid.
type renewing[T any] struct {
	life  context.Context //nolint:containedctx // The client's.
	fetch func(context.Context) (*T, term, error)

	mu       sync.Mutex
	current  *T
	expires  time.Time
	next     time.Time // no fetch starts before
	used     bool      // since current was fetched
	err      error     // of the last fetch
	fetching chan struct{}
	timer    *time.Timer
}

// wallClock has no monotonic reading, which stands still while a sandbox is suspended.
func wallClock() time.Time { return time.Now().Round(0) }

func (r *renewing[T]) get(ctx context.Context) (*T, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.used = true
	if !wallClock().Before(r.next) {
		r.start()
	}
	if fetching := r.fetching; !r.valid() && fetching != nil {
		r.mu.Unlock()
		select {
		case <-fetching:
		case <-ctx.Done():
		}
		r.mu.Lock()
	}
	switch {
	case r.valid():
		return r.current, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case r.err != nil:
		return nil, r.err
	default:
		return nil, ca.Errorf(ca.Unreachable, "the certificate expired on its way from the CA").WithHint("try again")
	}
}

func (r *renewing[T]) valid() bool { return r.current != nil && wallClock().Before(r.expires) }

// start begins a fetch unless one is under way. The caller holds mu.
func (r *renewing[T]) start() {
	if r.fetching != nil {
		return
	}
	r.fetching = make(chan struct{})
	go func() {
		ctx, cancel := context.WithTimeout(r.life, fetchTimeout)
		defer cancel()
		asked := wallClock()
		credential, term, err := r.fetch(ctx)

		r.mu.Lock()
		defer r.mu.Unlock()
		if r.err = err; err == nil {
			r.current, r.expires, r.used = credential, asked.Add(term.lifetime-lastMoments), false
		} else if reason := ca.ReasonOf(err); reason.Refusal() && reason != ca.RateLimited {
			r.current = nil // The CA has said no, and that holds from now on.
		}
		if r.next = r.expires; !term.rationed {
			r.plan()
		}
		close(r.fetching)
		r.fetching = nil
	}()
}

// plan sets the next fetch at half to two thirds of the time left, so that a
// fleet spreads out, and a failed renewal is tried again ever more often.
func (r *renewing[T]) plan() {
	wait := minGap
	if r.valid() {
		wait = max(wait, time.Duration(float64(time.Until(r.expires))*(0.5+rand.Float64()/6))) //nolint:gosec // Jitter is no secret.
	}
	r.next = wallClock().Add(wait)
	if r.timer != nil {
		r.timer.Stop()
	}
	r.timer = time.AfterFunc(wait, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.used && r.valid() && r.life.Err() == nil {
			r.start()
		}
	})
}
