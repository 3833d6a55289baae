package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/status"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/protocol/rpcerror"
)

// A journal counts calls, among them those that the ledger does not record. It
// logs a sample of those that are the server's fault and, for debugging, all.
type journal struct {
	log     *slog.Logger
	logRate *rate.Limiter
	calls   *prometheus.CounterVec
	seconds *prometheus.HistogramVec

	mu       sync.Mutex
	failures map[string]int64
}

// newJournal takes a registry, or nil. Its labels are the names of methods and of reasons, which no caller chooses.
func newJournal(log *slog.Logger, registry prometheus.Registerer) *journal {
	metrics := promauto.With(registry)
	return &journal{
		log: log, logRate: rate.NewLimiter(rate.Every(time.Second), 10), failures: map[string]int64{},
		calls: metrics.NewCounterVec(prometheus.CounterOpts{Name: "mayfly_calls_total", Help: "Calls that have ended, by method and by reason, which is OK for success."}, []string{"method", "reason"}),
		seconds: metrics.NewHistogramVec(prometheus.HistogramOpts{
			Name: "mayfly_call_seconds", Help: "How long calls took, streams aside.", Buckets: prometheus.ExponentialBuckets(0.0005, 3, 10),
		}, []string{"method"}),
	}
}

// An entry is one call. All but its method may be unset.
type entry struct {
	method string
	began  time.Time
	caller *engine.Caller
}

// report returns what the caller is told of err, which may be nil.
func (j *journal) report(ctx context.Context, call entry, err error) error {
	if !call.began.IsZero() {
		j.seconds.WithLabelValues(call.method).Observe(time.Since(call.began).Seconds())
	}
	if err != nil && ctx.Err() != nil {
		j.calls.WithLabelValues(call.method, "CALLER_LEFT").Inc()
		return status.FromContextError(ctx.Err()).Err()
	}
	var e ca.Error
	if err != nil {
		e = *ca.AsError(err) // A copy, as errors are shared.
		j.mu.Lock()
		j.failures[string(e.Reason)]++
		j.mu.Unlock()
	}
	reason, cause, level := cmp.Or(string(e.Reason), "OK"), errors.Unwrap(&e), slog.LevelDebug
	j.calls.WithLabelValues(call.method, reason).Inc()
	if cause != nil && j.logRate.Allow() {
		level = slog.LevelError
	}
	if j.log.Enabled(ctx, level) {
		e.Request = strings.ToLower(rand.Text()[:16])
		log := j.log.With("request", e.Request, "method", call.method, "reason", reason)
		if call.caller != nil {
			log = log.With("caller", call.caller.String())
		}
		// A message with no cause may quote what the caller sent.
		if cause == nil {
			log.Log(ctx, level, "call")
		} else {
			log.Log(ctx, level, e.Message, "cause", cause)
		}
	}
	if err == nil {
		return nil
	}
	return rpcerror.ToStatus(&e)
}

func (j *journal) byReason() map[string]int64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return maps.Clone(j.failures)
}
