package follow

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const maxSilence = 5 * time.Second

var errBroken = errors.New("the stream broke")

type streamFunc func() (struct{}, error)

func (f streamFunc) Recv() (struct{}, error) { return f() }

// A fakeCA sends a message for each nil in its channel, and breaks the stream for each error.
type fakeCA struct {
	events chan error
	opened atomic.Int64
	status Status
}

func newFakeCA(events ...error) *fakeCA {
	ca := &fakeCA{events: make(chan error, 8)}
	for _, event := range events {
		ca.events <- event
	}
	return ca
}

func (ca *fakeCA) source() Source[struct{}] {
	ready := make(chan struct{})
	setReady := sync.OnceFunc(func() { close(ready) })
	return Source[struct{}]{
		Ready:      ready,
		MaxSilence: maxSilence,
		Open: func(ctx context.Context) (Stream[struct{}], error) {
			ca.opened.Add(1)
			return streamFunc(func() (struct{}, error) {
				select {
				case err := <-ca.events:
					return struct{}{}, err
				case <-ctx.Done():
					return struct{}{}, ctx.Err()
				}
			}), nil
		},
		Handle: func(struct{}) error {
			ca.status.Confirm(time.Now())
			setReady()
			return nil
		},
	}
}

// after lets time pass, and then checks how many streams were opened and why the last one ended.
func (ca *fakeCA) after(t *testing.T, wait time.Duration, wantOpened int64, wantErr error) {
	t.Helper()
	time.Sleep(wait)
	synctest.Wait()
	if opened, err := ca.opened.Load(), ca.status.Err(); opened != wantOpened || !errors.Is(err, wantErr) {
		t.Fatalf("%d streams and the error %v, want %d and %v", opened, err, wantOpened, wantErr)
	}
}

func TestABrokenOrSilentStreamIsOpenedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca, began := newFakeCA(nil, errBroken), time.Now()
		if err := Start(t.Context(), t.Context(), ca.source(), &ca.status); err != nil {
			t.Fatal(err)
		}
		ca.after(t, ReconnectEvery, 2, errBroken)
		ca.after(t, maxSilence+ReconnectEvery, 3, context.Canceled)
		if got := ca.status.Confirmed(); !got.Equal(began) {
			t.Errorf("confirmed at %v, want %v", got, began)
		}
		ca.events <- nil
		ca.after(t, maxSilence-time.Second, 3, nil)
	})
}

func TestAFailureBeforeTheFirstStateIsReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca := newFakeCA(errBroken)
		if err := Start(t.Context(), t.Context(), ca.source(), &ca.status); !errors.Is(err, errBroken) {
			t.Fatalf("got %v, want %v", err, errBroken)
		}
		ca.after(t, time.Minute, 1, errBroken)
	})
}

func TestFollowingEndsWhenTheCallerStopsWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca := newFakeCA()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := Start(ctx, t.Context(), ca.source(), &ca.status); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v, want %v", err, context.DeadlineExceeded)
		}
		ca.after(t, time.Minute, 1, context.Canceled)
	})
}

func TestRetryCanEndTheFollowing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca := newFakeCA(nil, errBroken)
		source := ca.source()
		source.Retry = func(error) bool { return false }
		if err := Start(t.Context(), t.Context(), source, &ca.status); err != nil {
			t.Fatal(err)
		}
		ca.after(t, time.Minute, 1, errBroken)
	})
}
