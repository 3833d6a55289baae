package testbed

import (
	"context"
	"log"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"syscall"
)

// Main runs f with a TB of its own, for a program or a TestMain, and returns an
// exit status once everything is cleaned up.
func Main(f func(TB) int) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	t, status := &standalone{ctx: ctx}, 1
	isolate(func() { status = f(t) })
	for _, cleanup := range slices.Backward(t.cleanups) {
		isolate(cleanup)
	}
	if t.failed {
		return 1
	}
	return status
}

// isolate runs f on a goroutine of its own, so that a call of Fatalf ends only f.
func isolate(f func()) {
	var wg sync.WaitGroup
	wg.Go(f)
	wg.Wait()
}

type standalone struct {
	ctx      context.Context //nolint:containedctx // As in testing.T.
	cleanups []func()
	failed   bool
}

func (t *standalone) Helper()                          {}
func (t *standalone) Cleanup(f func())                 { t.cleanups = append(t.cleanups, f) }
func (t *standalone) Context() context.Context         { return t.ctx }
func (t *standalone) Failed() bool                     { return t.failed }
func (t *standalone) Logf(format string, args ...any)  { log.Printf(format, args...) }
func (t *standalone) Skipf(format string, args ...any) { t.Fatalf(format, args...) }

func (t *standalone) Fatalf(format string, args ...any) {
	t.Logf(format, args...)
	t.failed = true
	runtime.Goexit()
}
