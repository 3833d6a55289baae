// Package batch lets concurrent callers share one slow operation, such as a
// durable commit or a round trip to Vault.
package batch

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
)

// A Queue runs one batch at a time. The items that arrive meanwhile form the next batch, so a caller that is alone
// never waits for a batch to fill.
type Queue[T any] struct {
	limit int
	run   func([]T) error

	mu      sync.Mutex  // It guards waiting, running and the items of each waiting group.
	waiting []*group[T] // The oldest group is first. Only the last can have room.
	running bool
}

type group[T any] struct {
	items []T
	done  chan struct{}
	err   error // This is set before done is closed.
}

// New returns a queue that hands run at most limit items at once.
func New[T any](limit int, run func([]T) error) *Queue[T] {
	return &Queue[T]{limit: limit, run: run}
}

// Do adds item to a batch and returns that batch's error. If ctx ends first the
// item may still be run, so the caller must not touch the item again.
func (q *Queue[T]) Do(ctx context.Context, item T) error {
	q.mu.Lock()
	if n := len(q.waiting); n == 0 || len(q.waiting[n-1].items) == q.limit {
		q.waiting = append(q.waiting, &group[T]{done: make(chan struct{})})
	}
	g := q.waiting[len(q.waiting)-1]
	g.items = append(g.items, item)
	if !q.running {
		q.running = true
		go q.drain()
	}
	q.mu.Unlock()

	select {
	case <-g.done:
		return g.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (q *Queue[T]) drain() {
	for g := q.next(); g != nil; g = q.next() {
		g.err = q.runSafely(g.items)
		close(g.done)
	}
}

func (q *Queue[T]) runSafely(items []T) (err error) {
	defer Recover(&err)
	return q.run(items)
}

// Recover turns a panic into an error when it is deferred. A batch runs on a goroutine
// of its own, where a panic would end the process.
func Recover(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
	}
}

// next takes the oldest group once it has stopped growing. Yielding lets
// callers that are ready to run join it, and costs an idle process nothing.
func (q *Queue[T]) next() *group[T] {
	seen := 0
	for {
		runtime.Gosched()
		q.mu.Lock()
		if len(q.waiting) == 0 {
			q.running = false
			q.mu.Unlock()
			return nil
		}
		g := q.waiting[0]
		if n := len(g.items); n > seen && n < q.limit {
			seen = n
			q.mu.Unlock()
			continue
		}
		q.waiting[0] = nil // Let the garbage collector have the group once it is done.
		q.waiting = q.waiting[1:]
		q.mu.Unlock()
		return g
	}
}
