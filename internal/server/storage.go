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

// storage is a deployment's store and key holder, with the engine's configuration that refers to them.
type storage struct {
	engine.Config

	store *store.Store
	vault *vault.Client // nil if the keys are in files
}

// openStorageToServe is openStorage that refuses a database which was restored and has not been recovered.
func openStorageToServe(ctx context.Context, cfg *config.Config, log *slog.Logger) (*storage, error) {
	s, err := openStorage(ctx, cfg, log)
	if err != nil {
		return nil, err
	}
	restored, err := s.store.NeedsRecovery(ctx)
	if restored {
		err = ca.Errorf(ca.StoreBehind, "the database was restored from a backup, so it may lack revocations").
			WithHint("stop every server and run `mayfly recover`")
	}
	if err != nil {
		return nil, errors.Join(err, s.store.Close())
	}
	return s, nil
}

// openStorage opens the store and the key holder, even if the database needs recovery.
func openStorage(ctx context.Context, cfg *config.Config, log *slog.Logger) (*storage, error) {
	location, err := cfg.Location()
	if err != nil {
		return nil, err
	}
	if err := checkNotMoved(location); err != nil {
		return nil, err
	}
	s := &storage{Config: engine.Config{
		Shared: store.IsPostgres(location), ParsePolicy: policyfile.Stored, PolicyFeatures: policyfile.Features(),
		Log: log, ReplaceUnsafeRoot: cfg.ReplaceUnsafeRoot,
		TrustDomain: cfg.TrustDomain, Address: cfg.Address, URL: cfg.URL(), Operators: cfg.Operators,
	}}
	host, _ := os.Hostname()
	s.Name = host + " (" + cfg.Listen + ")"
	open := store.OpenExclusive // With keys in files, a second server would create roots that this server lacks.
	var folder *filekeys.Folder
	if cfg.Vault != nil {
		open = store.Open
		s.vault, err = vault.Connect(ctx, *cfg.Vault)
	} else {
		folder, err = filekeys.Open(cfg.KeyFolder)
	}
	if err != nil {
		return nil, err
	}
	if s.store, err = open(ctx, location); err != nil {
		return nil, err
	}
	s.Store = s.store
	s.Reserve = s.store
	if folder != nil {
		files := keysWithReserve{folder, s.store}
		s.Keys, s.Witnesses = files, files
	} else {
		s.Keys, s.Witnesses = s.vault, s.vault
	}
	return s, nil
}

// keysWithReserve lets a key folder use the store's reserve of disk space, because by default the two share a disk.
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

func (k keysWithReserve) WriteWitness(ctx context.Context, witness []byte) error {
	return k.store.WithReserve(func() error { return k.Folder.WriteWitness(ctx, witness) })
}
