package cli

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"syscall"
)

// untilSignal returns a context that ends at SIGINT, at SIGTERM, or at any of the further signals.
func untilSignal(ctx context.Context, more ...os.Signal) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(ctx, append(more, os.Interrupt, syscall.SIGTERM)...)
}

func (a *app) logger(level slog.Level) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if a.json {
		return slog.New(slog.NewJSONHandler(a.stderr, options))
	}
	return slog.New(slog.NewTextHandler(a.stderr, options))
}

// ballast makes the heap look larger to the garbage collector. It is never touched, so it takes no real memory.
var ballast []byte //nolint:unused // It only has to stay allocated.

// reduceGCFrequency is for a process whose live heap is a few MiB, where at Go's default pace the collector would run
// every few dozen requests. Raising GOGC would also help, but it would multiply the memory of a large heap too.
func reduceGCFrequency() { ballast = make([]byte, 12<<20) }

// hangUpSignal returns SIGHUP, or nothing if the process ignores that signal, as it does under nohup.
func hangUpSignal() []os.Signal {
	return slices.DeleteFunc([]os.Signal{syscall.SIGHUP}, signal.Ignored)
}
