// Package renew keeps a credential fresh for as long as it is used.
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
	// minGap keeps a very short certificate, or a failing CA, from causing a storm.
	minGap = 500 * time.Millisecond
	// A credential is not handed out in its last moments: a handshake takes time.
	lastMoments = 500 * time.Millisecond
)

// A Term is how a credential may be kept.
type Term struct {
	Lifetime time.Duration // by the CA's clock, which may differ from ours
	Rationed bool          // the next spends a quota or an approval, and must wait until it is needed
}

// TermOf returns the term of a reply's credential.
func TermOf(reply *pb.IssueResponse) Term {
	return Term{reply.GetExpiresAt().AsTime().Sub(reply.GetIssuedAt().AsTime()), reply.GetRationed()}
}

// Now has no monotonic reading, which stands still while a sandbox is suspended.
func Now() time.Time { return time.Now().Round(0) }

// Usable reports whether a credential that expires then may still be handed out.
func Usable(expires time.Time) bool { return time.Until(expires) > lastMoments }

// Next returns when to fetch after a credential that expires then: at half to
// two thirds of the time left, so that a fleet spreads out, and a failed
// renewal is tried again ever more often.
func Next(expires time.Time) time.Time {
	return Now().Add(max(minGap, time.Duration(float64(time.Until(expires))*(0.5+rand.Float64()/6)))) //nolint:gosec // Jitter is no secret.
}

// Refused reports whether the CA has said no. A rate limit counts as a refusal elsewhere, but says only "not now".
func Refused(err error) bool {
	reason := ca.ReasonOf(err)
	return reason.Refusal() && !reason.Allows(ca.RetryLater)
}

// A Keeper holds one credential. It fetches on first use, and renews in the
// background for as long as each credential gets used, so an idle program holds
// nothing that is valid.
type Keeper[T any] struct {
	Life  context.Context //nolint:containedctx // It ends renewals.
	Fetch func(context.Context) (*T, Term, error)
	// Rationed, unless nil, reports whether the next credential has become so since the last.
	Rationed func() bool

	mu       sync.Mutex
	current  *T
	expires  time.Time
	next     time.Time // no fetch starts before
	used     bool      // since current was fetched
	err      error     // of the last fetch
	fetching chan struct{}
	timer    *time.Timer
}

// Get returns a valid credential, and waits for one if need be.
func (k *Keeper[T]) Get(ctx context.Context) (*T, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.used = true
	for {
		if !Now().Before(k.next) {
			k.start()
		}
		fetching := k.fetching
		if k.valid() || fetching == nil {
			break
		}
		k.mu.Unlock()
		select {
		case <-fetching:
		case <-ctx.Done():
		}
		k.mu.Lock()
		// Another caller may have used and dropped the new credential before this one woke.
		dropped := k.current == nil && k.err == nil
		if !dropped || ctx.Err() != nil {
			break
		}
	}
	switch {
	case k.valid():
		return k.current, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case k.err != nil:
		return nil, k.err
	default:
		return nil, ca.Errorf(ca.Unreachable, "the certificate expired on its way from the CA").WithHint("try again")
	}
}

// Empty reports whether it neither holds a valid credential nor is fetching one.
func (k *Keeper[T]) Empty() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return !k.valid() && k.fetching == nil
}

// Drop lets go of a credential that is of no more use, so that the next Get fetches at once.
func (k *Keeper[T]) Drop(credential *T) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.current == credential {
		k.current, k.next = nil, time.Time{}
	}
}

func (k *Keeper[T]) valid() bool { return k.current != nil && Now().Before(k.expires) }

// start begins a fetch, unless one is under way or it would spend a ration early. The caller holds mu.
func (k *Keeper[T]) start() {
	if k.fetching != nil || k.valid() && k.Rationed != nil && k.Rationed() {
		return
	}
	k.fetching = make(chan struct{})
	go func() {
		ctx, cancel := context.WithTimeout(k.Life, fetchTimeout)
		defer cancel()
		asked := Now()
		credential, term, err := k.Fetch(ctx)

		k.mu.Lock()
		defer k.mu.Unlock()
		k.err = err
		if err == nil {
			k.current, k.expires, k.used = credential, asked.Add(term.Lifetime-lastMoments), false
		} else if Refused(err) {
			k.current, k.expires = nil, time.Time{} // The CA has said no, and that holds from now on.
		}
		if k.timer != nil {
			k.timer.Stop()
		}
		k.next = k.expires
		if !term.Rationed {
			k.plan()
		}
		close(k.fetching)
		k.fetching = nil
	}()
}

func (k *Keeper[T]) plan() {
	k.next = Now().Add(minGap)
	if k.valid() {
		k.next = Next(k.expires)
	}
	k.timer = time.AfterFunc(time.Until(k.next), func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		if k.used && k.valid() && k.Life.Err() == nil {
			k.start()
		}
	})
}
