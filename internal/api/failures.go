package api

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/status"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/rpcerror"
)

// failures counts failed calls, among them those that the ledger does not
// record, and logs a sample of those that are the server's fault.
type failures struct {
	log     *slog.Logger
	logRate *rate.Limiter

	mu     sync.Mutex
	counts map[string]int64
}

func newFailures(log *slog.Logger) *failures {
	return &failures{log: log, logRate: rate.NewLimiter(rate.Every(time.Second), 10), counts: map[string]int64{}}
}

// report returns what the caller is told of err.
func (f *failures) report(ctx context.Context, method string, err error) error {
	if ctx.Err() != nil {
		return status.FromContextError(ctx.Err()).Err() // The caller has left.
	}
	e := ca.AsError(err)
	f.mu.Lock()
	f.counts[string(e.Reason)]++
	f.mu.Unlock()
	if cause := errors.Unwrap(e); cause != nil && f.logRate.Allow() {
		f.log.ErrorContext(ctx, e.Message, "method", method, "reason", e.Reason, "cause", cause)
	}
	return rpcerror.ToStatus(e)
}

func (f *failures) byReason() map[string]int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.counts)
}
