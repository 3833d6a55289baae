// Package server assembles a CA from its configuration and runs it, as `mayfly serve` does. It also backs up,
// restores, recovers and moves a deployment.
//
// Start reading at [Start]. It opens the listeners (listener.go), the store and the keys (storage.go), and the links
// to other systems (integrations.go). It then opens the engine and serves it with package api.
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

// drainTime is how long the calls in progress get to finish at shutdown.
const drainTime = 10 * time.Second

// A Server is a running CA.
type Server struct {
	CA *engine.CA

	listeners      map[string]*api.Listener // "grpc", and any of "https" and "metrics"
	grpc           *grpc.Server
	https, metrics *http.Server
	storage        *storage
	integrations   *integrations
	stop           context.CancelFunc // ends the background work
	running        sync.WaitGroup
	failed         chan error // has room for the error of each listener
}

// Start returns once the CA answers on its listeners.
func Start(ctx context.Context, cfg *config.Config, log *slog.Logger) (*Server, error) {
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	s := &Server{stop: stop, failed: make(chan error, 3), listeners: map[string]*api.Listener{}}
	// Bind the ports first, so that a second server with the same configuration fails before it touches anything.
	if err := s.listen(ctx, cfg, log); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	registry := prometheus.NewRegistry()
	if err := s.openEngine(ctx, background, cfg, log, registry); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	opts := api.Options{
		Policy:         cfg.PolicyOptions(),
		Tokens:         s.integrations.tokens,
		Environments:   s.integrations.environments,
		TrustedProxies: cfg.TrustedProxies,
		Log:            log,
		Metrics:        registry,
	}
	if cfg.HTTPS != nil {
		opts.URL = cfg.HTTPS.URL
	}
	s.grpc, s.https = api.New(s.CA, opts)
	s.running.Go(func() { s.CA.Run(background) })
	s.running.Go(func() { s.integrations.run(background) })
	s.running.Go(func() { s.failed <- s.grpc.Serve(s.listeners["grpc"]) })
	if cfg.HTTPS != nil {
		certificate := s.CA.ServerCertificate
		if public := s.integrations.certificate; public != nil {
			certificate = public.current.Load
		}
		// Not every sender of webhooks has TLS 1.3.
		s.https.TLSConfig = api.TLSConfig(certificate, tls.VersionTLS12)
		s.running.Go(func() { s.failed <- s.https.ServeTLS(s.listeners["https"], "", "") })
	}
	if cfg.Metrics != "" {
		s.metrics = s.metricsServer(registry)
		go func() { s.failed <- s.metrics.Serve(s.listeners["metrics"]) }()
	}
	return s, nil
}

// openEngine opens the engine and all that it depends on. Renewal of the Vault token runs until background ends.
func (s *Server) openEngine(
	ctx, background context.Context, cfg *config.Config, log *slog.Logger, registry prometheus.Registerer,
) (err error) {
	if s.storage, err = openStorageToServe(ctx, cfg, log); err != nil {
		return err
	}
	if s.storage.vault != nil {
		s.running.Go(func() { s.storage.vault.Run(background) })
	}
	if s.integrations, err = openIntegrations(ctx, cfg, s.storage.vault); err != nil {
		return err
	}
	engineConfig := s.storage.Config
	engineConfig.Store = timeCommits(s.storage.store, registry)
	engineConfig.Warnings = s.integrations.warnings
	if warning := fileLimitWarning(cfg, fileLimit()); warning != nil {
		engineConfig.Warnings = func() []error { return append(s.integrations.warnings(), warning) }
	}
	engineConfig.Environments = map[string]engine.Environment{}
	for name, env := range s.integrations.environments {
		engineConfig.Environments[name] = env.ForCA()
	}
	if announcer := s.integrations.announcer; announcer != nil {
		engineConfig.Announce = announcer.send
	}
	s.CA, err = engine.Open(ctx, engineConfig)
	return err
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

// Close stops accepting calls, tells clients to go to another replica, and waits for the calls in progress.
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
		_ = s.CA.Close(ctx) // A crash skips this step too, so a failure here is safe.
	}
	if s.storage == nil {
		return nil
	}
	return s.storage.store.Close()
}
