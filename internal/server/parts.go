package server

import (
	"context"
	"errors"
	"log/slog"
	"os"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/keys/filekeys"
	"github.com/mayfly-ca/mayfly/internal/keys/vault"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	"github.com/mayfly-ca/mayfly/internal/server/config"
	"github.com/mayfly-ca/mayfly/internal/store"
)

// parts are a deployment's store and keys.
type parts struct {
	engine.Config

	store *store.Store
	vault *vault.Client // nil if the keys are in files
}

// openParts opens a deployment to serve from.
func openParts(ctx context.Context, cfg *config.Config, log *slog.Logger) (*parts, error) {
	p, err := openAnyParts(ctx, cfg, log)
	if err != nil {
		return nil, err
	}
	restored, err := p.store.NeedsRecovery(ctx)
	if restored {
		err = ca.Errorf(ca.StoreBehind, "the database was restored from a backup, so it may lack revocations").
			WithHint("stop every server and run `mayfly recover`")
	}
	if err != nil {
		return nil, errors.Join(err, p.store.Close())
	}
	return p, nil
}

// openAnyParts also opens a deployment that needs recovery.
func openAnyParts(ctx context.Context, cfg *config.Config, log *slog.Logger) (*parts, error) {
	location, err := cfg.Location()
	if err != nil {
		return nil, err
	}
	if err := checkNotMoved(location); err != nil {
		return nil, err
	}
	p := &parts{Config: engine.Config{
		Shared: store.IsPostgres(location), ParsePolicy: policyfile.Stored, PolicyFeatures: policyfile.Features(),
		Log: log, ReplaceUnsafeRoot: cfg.ReplaceUnsafeRoot,
		TrustDomain: cfg.TrustDomain, Address: cfg.Address, URL: cfg.URL(), Operators: cfg.Operators,
	}}
	host, _ := os.Hostname()
	p.Name = host + " (" + cfg.Listen + ")"
	open := store.OpenExclusive // Another server would make roots that this one's folder lacks.
	if cfg.Vault != nil {
		open = store.Open
		p.vault, err = vault.Connect(ctx, *cfg.Vault)
		p.Keys = p.vault
	} else {
		p.Keys, err = filekeys.Open(cfg.KeyFolder)
	}
	if err != nil {
		return nil, err
	}
	if p.store, err = open(ctx, location); err != nil {
		return nil, err
	}
	p.Store, p.Reserve = p.store, p.store
	if folder, ok := p.Keys.(*filekeys.Folder); ok {
		p.Keys = keysWithReserve{folder, p.store}
	}
	return p, nil
}

// keysWithReserve lets a key folder use the store's reserve, because by default the two share a disk.
type keysWithReserve struct {
	*filekeys.Folder

	store *store.Store
}

func (k keysWithReserve) Create(ctx context.Context, name string, alg pki.Algorithm) (key pki.Key, err error) {
	err = k.store.WithReserve(func() error {
		key, err = k.Folder.Create(ctx, name, alg)
		return err
	})
	return key, err
}

func (k keysWithReserve) WriteWitness(ctx context.Context, mark []byte) error {
	return k.store.WithReserve(func() error { return k.Folder.WriteWitness(ctx, mark) })
}

// Recover is [ca.Recover] for a deployment.
func Recover(ctx context.Context, cfg *config.Config, anew bool) (*engine.Recovery, error) {
	p, err := openAnyParts(ctx, cfg, nil)
	if err != nil {
		return nil, err
	}
	defer p.store.Close()
	recovery, err := engine.Recover(ctx, p.Config, anew)
	if err != nil {
		return nil, err
	}
	return recovery, p.store.MarkRecovered(ctx)
}
