// Package server puts a CA together from its configuration, and runs it.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/api"
	"github.com/mayfly-ca/mayfly/internal/atomicfile"
	"github.com/mayfly-ca/mayfly/internal/config"
	"github.com/mayfly-ca/mayfly/internal/filekeys"
	"github.com/mayfly-ca/mayfly/internal/policy"
	"github.com/mayfly-ca/mayfly/internal/store"
	"github.com/mayfly-ca/mayfly/internal/vault"
)

// drainTime is how long calls under way get to finish at shutdown.
const drainTime = 3 * time.Second

const startedFile = "mayfly.started"

// A Server is a running CA.
type Server struct {
	CA *ca.CA

	grpc    *grpc.Server
	https   *http.Server
	store   *store.Store
	stop    context.CancelFunc
	running sync.WaitGroup
	failed  chan error
}

// Start returns once the CA answers on its listeners.
func Start(ctx context.Context, cfg *config.Config, log *slog.Logger) (*Server, error) {
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	s := &Server{stop: stop, failed: make(chan error, 2)}
	// The ports first: a second server on one configuration should touch nothing.
	listeners, err := listen(ctx, cfg)
	var out *outside
	if err == nil {
		out, err = s.open(ctx, background, cfg, log)
	}
	if err != nil {
		for _, l := range listeners {
			_ = l.Close()
		}
		return nil, errors.Join(err, s.Close())
	}
	opts := api.Options{Policy: cfg.PolicyOptions(), Tokens: out.tokens, Environments: out.environments, TrustedProxies: cfg.TrustedProxies, Log: log}
	if cfg.HTTPS != nil {
		opts.URL = cfg.HTTPS.URL
	}
	s.grpc, s.https = api.New(s.CA, opts)
	s.running.Go(func() { s.CA.Run(background) })
	s.running.Go(func() { out.run(background) })
	s.running.Go(func() { s.failed <- s.grpc.Serve(listeners[0]) })
	if cfg.HTTPS != nil {
		certificate := s.CA.ServerCertificate
		if out.public != nil {
			certificate = out.public.current.Load
		}
		// Not every sender of webhooks has TLS 1.3.
		s.https.TLSConfig = api.TLSConfig(certificate, tls.VersionTLS12)
		s.running.Go(func() { s.failed <- s.https.ServeTLS(listeners[1], "", "") })
	}
	return s, nil
}

// listen returns the listener for gRPC, then any for HTTPS.
func listen(ctx context.Context, cfg *config.Config) (listeners []net.Listener, _ error) {
	addresses := []string{cfg.Listen}
	if cfg.HTTPS != nil {
		addresses = append(addresses, cfg.HTTPS.Listen)
	}
	for _, address := range addresses {
		l, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		if err != nil {
			return listeners, fmt.Errorf("%w; stop what uses that address, or change listen in mayfly.yaml", err)
		}
		listeners = append(listeners, l)
	}
	return listeners, nil
}

func (s *Server) open(ctx, background context.Context, cfg *config.Config, log *slog.Logger) (_ *outside, err error) {
	var (
		keys ca.KeyHolder
		kv   *vault.Client
	)
	if cfg.Vault != nil {
		if kv, err = vault.Connect(ctx, *cfg.Vault); err != nil {
			return nil, err
		}
		keys = kv
		s.running.Go(func() { kv.Run(background) })
	} else if keys, err = filekeys.Open(cfg.KeyFolder); err != nil {
		return nil, err
	}
	out, err := openOutside(ctx, cfg, kv)
	if err != nil {
		return nil, err
	}
	environments := map[string]ca.Environment{}
	for name, env := range out.environments {
		environments[name] = env.ForCA()
	}

	if s.store, err = store.Open(ctx, cfg.Store); err != nil {
		return nil, err
	}
	if err := expectStore(ctx, s.store, cfg); err != nil {
		return nil, err
	}
	var announce func(context.Context, *ca.Approval) error
	if out.announcer != nil {
		announce = out.announcer.send
	}
	s.CA, err = ca.Open(ctx, ca.Config{
		ReplaceUnsafeRoot: cfg.ReplaceUnsafeRoot, Announce: announce,
		Store: s.store, Keys: keys, ParsePolicy: policy.Stored, Log: log,
		TrustDomain: cfg.TrustDomain, Address: cfg.Address, URL: cfg.URL(), Operators: cfg.Operators, Environments: environments, Warnings: out.warnings,
	})
	if err == nil {
		// Best effort: the configuration may be on a read-only volume.
		_ = atomicfile.Create(filepath.Join(cfg.Dir, startedFile), []byte("This deployment has roots, so Mayfly will not start it on an empty database.\n"), 0o600)
	}
	return out, err
}

// expectStore keeps a mistyped path or a missing volume from starting a new CA in the old one's place.
func expectStore(ctx context.Context, s *store.Store, cfg *config.Config) error {
	marker := filepath.Join(cfg.Dir, startedFile)
	head, err := s.Head(ctx)
	if _, missing := os.Stat(marker); err != nil || missing != nil || head.Seq > 0 {
		return err
	}
	return fmt.Errorf("this deployment has run before, but the database %s is empty; check `store` in mayfly.yaml or restore a backup, or delete %s to start over with new roots", cfg.Store, marker)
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

// Close lets the calls under way finish, and stops.
func (s *Server) Close() error {
	s.stop() // This also ends the guards' feeds, which would never finish.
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
	if s.store == nil {
		return nil
	}
	return s.store.Close()
}
