package server

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
)

// A timedStore measures commits.
type timedStore struct {
	engine.Store

	seconds *prometheus.HistogramVec
}

func timeCommits(s engine.Store, registry prometheus.Registerer) engine.Store {
	seconds := promauto.With(registry).NewHistogramVec(prometheus.HistogramOpts{
		Name:    "mayfly_commit_seconds",
		Help:    "How long commits took, with the wait for other replicas'.",
		Buckets: prometheus.ExponentialBuckets(0.0005, 3, 10),
	}, []string{"result"})
	return timedStore{Store: s, seconds: seconds}
}

func (s timedStore) Update(ctx context.Context, f func(engine.Tx) error) error {
	began := time.Now()
	err := s.Store.Update(ctx, f)
	result := "ok"
	if err != nil {
		result = "failed"
	}
	s.seconds.WithLabelValues(result).Observe(time.Since(began).Seconds())
	return err
}

var (
	servingMetric = prometheus.NewDesc("mayfly_serving",
		"1 if the last probe committed, and something can be signed.", nil, nil)
	readyMetric = prometheus.NewDesc("mayfly_ready",
		"1 if every destination's credentials can be signed and recorded.", nil, nil)
	problemsMetric = prometheus.NewDesc("mayfly_problems",
		"What `mayfly status` would list, by reason.", []string{"reason"}, nil)
	connectionsMetric = prometheus.NewDesc("mayfly_connections",
		"Connections that are open.", []string{"listener"}, nil)
	shedMetric = prometheus.NewDesc("mayfly_connections_shed_total",
		"Connections that were closed to make room for others.", []string{"listener"}, nil)
)

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func (s *Server) collect(metrics chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	health := s.CA.Health()
	gauge(servingMetric, oneIf(s.CA.Serving()))
	gauge(readyMetric, oneIf(health.Ready))
	problems := map[ca.Reason]float64{}
	for _, p := range health.Problems {
		problems[p.Reason]++
	}
	for reason, n := range problems {
		gauge(problemsMetric, n, string(reason))
	}
	for name, l := range s.listeners {
		gauge(connectionsMetric, float64(l.Open()), name)
		metrics <- prometheus.MustNewConstMetric(shedMetric, prometheus.CounterValue, float64(l.Shed()), name)
	}
}

// metricsServer serves the metrics and the probes. It authenticates nobody, so it names no agent and no destination.
func (s *Server) metricsServer(registry *prometheus.Registry) *http.Server {
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.CollectorFunc(s.collect),
	)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "alive\n") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !s.CA.Serving() {
			http.Error(w, "not ready; `mayfly status` says why", http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ready\n")
	})
	return &http.Server{Handler: mux, ReadTimeout: drainTime, WriteTimeout: drainTime, MaxHeaderBytes: 8 << 10}
}
