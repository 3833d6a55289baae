package cli

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"syscall"
)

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

// ballast is never touched, and so takes no memory.
var ballast []byte //nolint:unused // Being there is its use.

// collectLess suits a process whose live heap is a few MiB, where at Go's default pace the
// collector would run every few dozen requests. A higher GOGC would multiply a large heap too.
func collectLess() { ballast = make([]byte, 12<<20) }

// hangUp returns that signal, unless nohup has it ignored.
func hangUp() []os.Signal {
	return slices.DeleteFunc([]os.Signal{syscall.SIGHUP}, signal.Ignored)
}
