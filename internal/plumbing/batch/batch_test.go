package batch_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mayfly-ca/mayfly/internal/plumbing/batch"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestThoseWhoWaitShareABatchAndItsError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var batches [][]int
		q := batch.New(3, func(items []int) error {
			time.Sleep(time.Second)
			batches = append(batches, items)
			return fmt.Errorf("batch of %d", items[0])
		})
		results := make([]error, 6)
		for i := range results {
			go func() { results[i] = q.Do(t.Context(), i) }()
			synctest.Wait()
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if err := q.Do(ctx, 6); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a caller who gives up got %v, want the context's error", err)
		}

		time.Sleep(time.Minute)
		synctest.Wait()
		Equal(t, "batches", fmt.Sprint(batches), "[[0] [1 2 3] [4 5 6]]")
		Equal(t, "results", fmt.Sprint(results), "[batch of 0 batch of 1 batch of 1 batch of 1 batch of 4 batch of 4]")
	})
}
