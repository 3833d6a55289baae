// Package server puts a CA together from its configuration, and runs it.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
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
	"github.com/mayfly-ca/mayfly/internal/webhook"
)

// drainTime is how long calls under way get to finish at shutdown.
const drainTime = 3 * time.Second

const startedFile = "mayfly.started"

// A Server is a running CA.
type Server struct {
	CA *ca.CA

	grpc    *grpc.Server
	store   *store.Store
	stop    context.CancelFunc
	running sync.WaitGroup
	failed  chan error
}

// Start returns once the CA answers on its listener.
func Start(ctx context.Context, cfg *config.Config, log *slog.Logger) (*Server, error) {
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	s := &Server{stop: stop, failed: make(chan error, 1)}
	// The port first: a second server on one configuration should touch nothing.
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cfg.Listen)
	if err != nil {
		stop()
		return nil, fmt.Errorf("%w; stop what uses that address, or change listen in mayfly.yaml", err)
	}
	if err := s.open(ctx, background, cfg, log); err != nil {
		return nil, errors.Join(err, listener.Close(), s.Close())
	}
	s.grpc = api.NewServer(s.CA, cfg.EnvironmentNames(), log)
	s.running.Go(func() { s.CA.Run(background) })
	s.running.Go(func() { s.failed <- s.grpc.Serve(listener) })
	return s, nil
}

func (s *Server) open(ctx, background context.Context, cfg *config.Config, log *slog.Logger) (err error) {
	var (
		keys ca.KeyHolder
		kv   *vault.Client
	)
	if cfg.Vault != nil {
		if kv, err = vault.Connect(ctx, *cfg.Vault); err != nil {
			return err
		}
		keys = kv
		s.running.Go(func() { kv.Run(background) })
	} else if keys, err = filekeys.Open(cfg.KeyFolder); err != nil {
		return err
	}

	environments := map[string]ca.Environment{}
	for name, env := range cfg.Environments {
		var secrets webhook.Secrets
		for _, source := range env.Secrets {
			secret, err := readSecret(ctx, source, kv)
			if err != nil {
				return fmt.Errorf("environment %s, %s: %w", name, source, err)
			}
			secrets = append(secrets, secret)
		}
		environments[name] = ca.Environment{Verify: secrets.Verify}
	}

	if s.store, err = store.Open(ctx, cfg.Store); err != nil {
		return err
	}
	if err := expectStore(ctx, s.store, cfg); err != nil {
		return err
	}
	s.CA, err = ca.Open(ctx, ca.Config{
		ReplaceUnsafeRoot: cfg.ReplaceUnsafeRoot,
		Store:             s.store, Keys: keys, ParsePolicy: policy.Stored, Log: log,
		TrustDomain: cfg.TrustDomain, Address: cfg.Address, Operators: cfg.Operators, Environments: environments,
	})
	if err == nil {
		// Best effort: the configuration may be on a read-only volume.
		_ = atomicfile.Create(filepath.Join(cfg.Dir, startedFile), []byte("This deployment has roots, so Mayfly will not start it on an empty database.\n"), 0o600)
	}
	return err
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

func readSecret(ctx context.Context, source config.Secret, kv *vault.Client) (webhook.Secret, error) {
	text, err := source.Read()
	if source.KV != nil {
		text, err = kv.Read(ctx, *source.KV)
	}
	if err != nil {
		return webhook.Secret{}, err
	}
	return webhook.ParseSecret(text)
}

// Wait serves until ctx ends or the listener fails, and closes the server.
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
		force := time.AfterFunc(drainTime, s.grpc.Stop)
		s.grpc.GracefulStop()
		force.Stop()
	}
	s.running.Wait()
	if s.store == nil {
		return nil
	}
	return s.store.Close()
}
