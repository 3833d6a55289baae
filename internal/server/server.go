// Package server puts a CA together from its configuration, and runs it.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"

	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/server/api"
	"github.com/mayfly-ca/mayfly/internal/server/config"
)

// drainTime is how long calls under way get to finish at shutdown.
const drainTime = 10 * time.Second

// A Server is a running CA.
type Server struct {
	CA *engine.CA

	listeners      map[string]*api.Listener // "grpc", and any of "https" and "metrics"
	grpc           *grpc.Server
	https, metrics *http.Server
	parts          *parts
	stop           context.CancelFunc
	running        sync.WaitGroup
	failed         chan error
}

// Start returns once the CA answers on its listeners.
func Start(ctx context.Context, cfg *config.Config, log *slog.Logger) (*Server, error) {
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	s, registry := &Server{stop: stop, failed: make(chan error, 3), listeners: map[string]*api.Listener{}}, prometheus.NewRegistry()
	// The ports first: a second server on one configuration should touch nothing.
	err := s.listen(ctx, cfg, log)
	var out *outside
	if err == nil {
		out, err = s.open(ctx, background, cfg, log, registry)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	opts := api.Options{Policy: cfg.PolicyOptions(), Tokens: out.tokens, Environments: out.environments, TrustedProxies: cfg.TrustedProxies, Log: log, Metrics: registry}
	if cfg.HTTPS != nil {
		opts.URL = cfg.HTTPS.URL
	}
	s.grpc, s.https = api.New(s.CA, opts)
	s.running.Go(func() { s.CA.Run(background) })
	s.running.Go(func() { out.run(background) })
	s.running.Go(func() { s.failed <- s.grpc.Serve(s.listeners["grpc"]) })
	if cfg.HTTPS != nil {
		certificate := s.CA.ServerCertificate
		if out.public != nil {
			certificate = out.public.current.Load
		}
		// Not every sender of webhooks has TLS 1.3.
		s.https.TLSConfig = api.TLSConfig(certificate, tls.VersionTLS12)
		s.running.Go(func() { s.failed <- s.https.ServeTLS(s.listeners["https"], "", "") })
	}
	if cfg.Metrics != "" {
		s.metrics = s.monitor(registry)
		go func() { s.failed <- s.metrics.Serve(s.listeners["metrics"]) }()
	}
	return s, nil
}

func (s *Server) open(ctx, background context.Context, cfg *config.Config, log *slog.Logger, registry prometheus.Registerer) (_ *outside, err error) {
	if s.parts, err = openParts(ctx, cfg, log); err != nil {
		return nil, err
	}
	p := s.parts
	if p.vault != nil {
		s.running.Go(func() { p.vault.Run(background) })
	}
	out, err := openOutside(ctx, cfg, p.vault)
	if err != nil {
		return nil, err
	}
	p.Store, p.Warnings, p.Environments = timeCommits(p.store, registry), out.warnings, map[string]engine.Environment{}
	for name, env := range out.environments {
		p.Environments[name] = env.ForCA()
	}
	if out.announcer != nil {
		p.Announce = out.announcer.send
	}
	s.CA, err = engine.Open(ctx, p.Config)
	return out, err
}

// Wait serves until ctx ends or a listener fails, and closes the server.
func (s *Server) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return s.Close()
	case err := <-s.failed:
		return errors.Join(err, s.Close())
	}
}

// Close takes no more calls, tells clients to go elsewhere, lets those under way finish, and stops.
func (s *Server) Close() error {
	s.stop() // This also ends the streams, which would never finish.
	if s.grpc != nil {
		force := time.AfterFunc(drainTime, func() {
			s.grpc.Stop()
			_ = s.https.Close()
		})
		s.running.Go(s.grpc.GracefulStop)
		s.running.Go(func() { _ = s.https.Shutdown(context.Background()) })
		defer force.Stop()
	}
	s.running.Wait()
	for _, l := range s.listeners {
		_ = l.Close()
	}
	if s.CA != nil {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		_ = s.CA.Close(ctx) // It is best effort.
	}
	if s.parts == nil {
		return nil
	}
	return s.parts.store.Close()
}
