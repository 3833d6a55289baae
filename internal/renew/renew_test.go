package renew

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

// A source hands out credentials that are their own time of expiry.
type source struct {
	*Cache[time.Time]

	rationed bool
	fetches  atomic.Int64
	failure  atomic.Pointer[ca.Error]
}

func newSource(t *testing.T, lifetime time.Duration) *source {
	t.Helper()
	s := &source{}
	s.Cache = &Cache[time.Time]{Life: t.Context(), Fetch: func(context.Context) (*time.Time, Term, error) {
		s.fetches.Add(1)
		if err := s.failure.Load(); err != nil {
			return nil, Term{}, err
		}
		return new(time.Now().Add(lifetime)), Term{Lifetime: lifetime, Rationed: s.rationed}, nil
	}}
	return s
}

// use asks for the credential ten times a second, and returns the last error.
func (s *source) use(t *testing.T, period time.Duration) (err error) {
	t.Helper()
	for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		var expiry *time.Time
		if expiry, err = s.Get(t.Context()); err == nil && !expiry.After(time.Now()) {
			t.Fatal("got an expired credential")
		}
	}
	return err
}

func (s *source) wantFetches(t *testing.T, low, high int64) {
	t.Helper()
	synctest.Wait()
	if n := s.fetches.Swap(0); n < low || n > high {
		t.Fatalf("%d fetches, want %d to %d", n, low, high)
	}
}

func TestRenewalComesAtAFractionOfTheTimeLeft(t *testing.T) {
	for _, lifetime := range []time.Duration{10 * time.Second, 5 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			s := newSource(t, lifetime)
			s.wantFetches(t, 0, 0)
			if err := s.use(t, 20*lifetime); err != nil {
				t.Fatal(err)
			}
			s.wantFetches(t, 30, 43)

			// An unused credential lapses, and the next use fetches a new one.
			time.Sleep(20 * lifetime)
			s.wantFetches(t, 0, 1)
			if err := s.use(t, time.Second); err != nil {
				t.Fatal(err)
			}
			s.wantFetches(t, 1, 1)
		})
	}
}

func TestRenewalsSpreadOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		seconds := map[int64]bool{}
		for range 50 {
			s := newSource(t, 5*time.Minute)
			if _, err := s.Get(t.Context()); err != nil {
				t.Fatal(err)
			}
			seconds[s.next.Unix()] = true
		}
		if len(seconds) < 10 {
			t.Fatalf("50 clients renew within %d different seconds", len(seconds))
		}
	})
}

func TestConcurrentUsesShareAFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSource(t, time.Minute)
		var wg sync.WaitGroup
		for range 50 {
			wg.Go(func() {
				if _, err := s.Get(t.Context()); err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		s.wantFetches(t, 1, 1)
	})
}

func TestAnOutageGoesUnnoticedWhileTheCredentialLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSource(t, time.Minute)
		_ = s.use(t, time.Second)
		s.failure.Store(ca.Errorf(ca.Unreachable, "down"))
		if err := s.use(t, 58*time.Second); err != nil {
			t.Fatal(err)
		}
		s.wantFetches(t, 3, 10)
		if err := s.use(t, 10*time.Second); ca.ReasonOf(err) != ca.Unreachable {
			t.Fatalf("after expiry: %v", err)
		}
		s.wantFetches(t, 10, 21)
		s.failure.Store(nil)
		if err := s.use(t, time.Second); err != nil {
			t.Fatal(err)
		}
	})
}

func TestARefusalDropsTheCredential(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSource(t, time.Minute)
		_ = s.use(t, time.Second)
		s.failure.Store(ca.Errorf(ca.SessionEnded, "ended"))
		if err := s.use(t, 45*time.Second); ca.ReasonOf(err) != ca.SessionEnded {
			t.Fatalf("got %v", err)
		}
	})
}

func TestARationedCredentialIsFetchedOnlyWhenNeeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSource(t, time.Minute)
		s.rationed = true
		if err := s.use(t, 59*time.Second); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Hour)
		s.wantFetches(t, 1, 1)
		if err := s.use(t, time.Second); err != nil {
			t.Fatal(err)
		}
		s.wantFetches(t, 1, 1)
	})
}

func TestAGrantThatBecomesRationedIsNotRenewedEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSource(t, time.Minute)
		s.Rationed = func() bool { return true }
		if err := s.use(t, 59*time.Second); err != nil {
			t.Fatal(err)
		}
		s.wantFetches(t, 1, 1)
	})
}
