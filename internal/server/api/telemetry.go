package api

import (
	"context"
	"crypto/rand"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
)

// telemetry counts and times all calls, including those that the ledger does not record. It logs a sample of the
// failures that are the server's fault and, at debug level, every call.
type telemetry struct {
	log     *slog.Logger
	logRate *rate.Limiter
	calls   *prometheus.CounterVec
	seconds *prometheus.HistogramVec

	mu       sync.Mutex
	failures map[string]int64 // by reason
}

// newTelemetry registers its metrics unless registry is nil. The labels are methods and reasons, so a caller cannot
// create new series.
func newTelemetry(log *slog.Logger, registry prometheus.Registerer) *telemetry {
	metrics := promauto.With(registry)
	return &telemetry{
		log:      log,
		logRate:  rate.NewLimiter(rate.Every(time.Second), 10),
		failures: map[string]int64{},
		calls: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "mayfly_calls_total",
			Help: "Calls that have ended, by method and by reason, which is OK for success.",
		}, []string{"method", "reason"}),
		seconds: metrics.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "mayfly_call_seconds",
			Help:    "How long calls took, streams aside.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 3, 10),
		}, []string{"method"}),
	}
}

// callInfo describes one call.
type callInfo struct {
	method string
	began  time.Time      // zero if the call is not timed
	caller *engine.Caller // nil unless the call was authenticated
}

// report counts and logs a call that has ended with err. It returns nil for nil, and the context's error if the caller
// has left. Otherwise it returns a [ca.Error], which carries the id of the log line if one was written.
func (t *telemetry) report(ctx context.Context, call callInfo, err error) error {
	if !call.began.IsZero() {
		t.seconds.WithLabelValues(call.method).Observe(time.Since(call.began).Seconds())
	}
	if err == nil {
		t.calls.WithLabelValues(call.method, "OK").Inc()
		t.logCall(ctx, call, "OK", "", nil)
		return nil
	}
	if ctx.Err() != nil {
		t.calls.WithLabelValues(call.method, "CALLER_LEFT").Inc()
		return ctx.Err()
	}
	e := *ca.AsError(err) // Copy the error, because other calls may share it.
	reason := string(e.Reason)
	t.mu.Lock()
	t.failures[reason]++
	t.mu.Unlock()
	t.calls.WithLabelValues(call.method, reason).Inc()
	if id := t.logCall(ctx, call, reason, e.Message, e.Unwrap()); id != "" {
		e.Request = id
	}
	return &e
}

// logCall returns the id of the line that it has logged, or "" if it logged none.
func (t *telemetry) logCall(ctx context.Context, call callInfo, reason, message string, cause error) string {
	level := slog.LevelDebug
	if cause != nil && t.logRate.Allow() {
		level = slog.LevelError
	}
	if !t.log.Enabled(ctx, level) {
		return ""
	}
	id := strings.ToLower(rand.Text()[:16])
	log := t.log.With("request", id, "method", call.method, "reason", reason)
	if call.caller != nil {
		log = log.With("caller", call.caller.String())
	}
	if cause == nil {
		log.Log(ctx, level, "call") // Leave the message out, because it may quote what the caller sent.
	} else {
		log.Log(ctx, level, message, "cause", cause)
	}
	return id
}

// failuresByReason returns how many calls have failed since the server started.
func (t *telemetry) failuresByReason() map[string]int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.failures)
}
