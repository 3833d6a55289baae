// Package follow keeps a client on one of the CA's long streams: a broker's session watch, or a guard's feed.
//
// [Start] reads the stream, and opens it again whenever it breaks or falls silent. A [Status] says how old the
// client's copy of the state is, so that the client can fail closed.
package follow

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/mayfly-ca/mayfly/internal/plumbing/sleep"
)

// ReconnectEvery is the pause between the end of one stream and the opening of the next.
const ReconnectEvery = 250 * time.Millisecond

// A Stream is the receiving end of a gRPC stream.
type Stream[M any] interface {
	Recv() (M, error)
}

// A Source says how to open a stream and what to do with its messages. Its functions are called by one goroutine.
type Source[M any] struct {
	// Open opens a stream that ends with the context. It asks the CA to resume from the client's position.
	Open func(context.Context) (Stream[M], error)
	// Handle applies one message, and calls [Status.Confirm] if the state is then current. An error ends the stream.
	Handle func(M) error
	// Ready is closed by Handle once the client has its first complete state.
	Ready <-chan struct{}
	// MaxSilence is how long a stream may stay quiet before its connection is taken to be dead.
	MaxSilence time.Duration
	// Retry, unless it is nil, is told why a stream ended after Ready, and decides whether to open another.
	Retry func(error) bool
}

// A Status says how fresh a client's state is. It is safe for concurrent use.
type Status struct {
	confirmed atomic.Int64 // in Unix nanoseconds
	err       atomic.Pointer[error]
}

// Confirm records that the CA vouched for the client's state at the given time.
func (s *Status) Confirm(now time.Time) {
	s.err.Store(nil)
	s.confirmed.Store(now.UnixNano())
}

// Confirmed returns when the CA last vouched for the client's state.
func (s *Status) Confirmed() time.Time { return time.Unix(0, s.confirmed.Load()) }

// Err returns why the last stream ended, or nil if the state has been confirmed since.
func (s *Status) Err() error {
	if err := s.err.Load(); err != nil {
		return *err
	}
	return nil
}

// Start follows the source in the background until life ends, and returns once the source is ready.
// If the first stream ends before that, or ctx does, Start stops following and returns the error.
func Start[M any](ctx, life context.Context, source Source[M], status *Status) error {
	life, stop := context.WithCancel(life)
	failed := make(chan error, 1)
	go func() {
		defer stop()
		if err := source.follow(life, status); err != nil {
			failed <- err
		}
	}()
	select {
	case <-source.Ready:
		return nil
	case err := <-failed:
		return err
	case <-ctx.Done():
		stop()
		return ctx.Err()
	}
}

// follow reads one stream after another. It returns an error only if the source never became ready.
func (s Source[M]) follow(ctx context.Context, status *Status) error {
	for {
		err := s.read(ctx)
		status.err.Store(&err)
		select {
		case <-s.Ready:
		default:
			return err
		}
		retry := ctx.Err() == nil && (s.Retry == nil || s.Retry(err))
		if !retry || !sleep.For(ctx, ReconnectEvery) {
			return nil
		}
	}
}

// read reads one stream, and returns why it ended.
func (s Source[M]) read(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(s.MaxSilence, cancel)
	defer silence.Stop()
	stream, err := s.Open(ctx)
	if err != nil {
		return err
	}
	for {
		message, err := stream.Recv()
		if err != nil {
			return err
		}
		silence.Reset(s.MaxSilence)
		if err := s.Handle(message); err != nil {
			return err
		}
	}
}
