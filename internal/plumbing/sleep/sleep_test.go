package sleep_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mayfly-ca/mayfly/internal/plumbing/sleep"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestForEndsWithTheDurationOrTheContext(t *testing.T) {
	for _, c := range []struct {
		timeout, elapsed time.Duration
		finished         bool
	}{
		{timeout: time.Hour, elapsed: time.Minute, finished: true},
		{timeout: time.Second, elapsed: time.Second},
		{timeout: 0, elapsed: 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), c.timeout)
			defer cancel()
			start := time.Now()
			Equal(t, "the result with a timeout of "+c.timeout.String(), sleep.For(ctx, time.Minute), c.finished)
			Equal(t, "the time that passed", time.Since(start), c.elapsed)
		})
	}
}
