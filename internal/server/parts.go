package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/config"
	"github.com/mayfly-ca/mayfly/internal/filekeys"
	"github.com/mayfly-ca/mayfly/internal/policy"
	"github.com/mayfly-ca/mayfly/internal/store"
	"github.com/mayfly-ca/mayfly/internal/vault"
)

// parts are a deployment's store and keys.
type parts struct {
	ca.Config

	store *store.Store
	vault *vault.Client // nil if the keys are in files
}

func openParts(ctx context.Context, cfg *config.Config, log *slog.Logger) (*parts, error) {
	location, err := cfg.Location()
	if err != nil {
		return nil, err
	}
	if err := checkNotMoved(location); err != nil {
		return nil, err
	}
	p := &parts{Config: ca.Config{
		Shared: store.IsPostgres(location), ParsePolicy: policy.Stored, Log: log, ReplaceUnsafeRoot: cfg.ReplaceUnsafeRoot,
		TrustDomain: cfg.TrustDomain, Address: cfg.Address, URL: cfg.URL(), Operators: cfg.Operators,
	}}
	open := store.OpenAlone // Another server would make roots that this one's folder lacks.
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
	p.Store = p.store
	return p, nil
}

// Recover is [ca.Recover] for a deployment.
func Recover(ctx context.Context, cfg *config.Config, anew bool) (*ca.Recovery, error) {
	p, err := openParts(ctx, cfg, nil)
	if err != nil {
		return nil, err
	}
	defer p.store.Close()
	return ca.Recover(ctx, p.Config, anew)
}

// Move copies a deployment's SQLite file to PostgreSQL, and then renames it, so
// that no server can go on with it. It returns the file's new path.
func Move(ctx context.Context, cfg *config.Config, to string, done func(table string, rows int64)) (string, error) {
	path, err := cfg.Location()
	if err != nil {
		return "", err
	} else if store.IsPostgres(path) {
		return "", errors.New("the configuration names PostgreSQL already; change `store` only after the move")
	} else if err := checkNotMoved(path); err != nil {
		return "", err
	} else if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("%w; there is nothing to move", err)
	}
	source, err := store.Open(ctx, path)
	if err != nil {
		return "", err
	}
	target, err := store.Open(ctx, to)
	if err == nil {
		err = errors.Join(source.CopyTo(ctx, target, done), target.Close())
	}
	if err := errors.Join(err, source.Close()); err != nil {
		return "", err
	}
	return path + movedSuffix, os.Rename(path, path+movedSuffix)
}

const movedSuffix = ".moved"

func checkNotMoved(location string) error {
	if _, err := os.Lstat(location + movedSuffix); err == nil {
		return fmt.Errorf("%s shows that the deployment was moved to PostgreSQL; set `store` to where it went", location+movedSuffix)
	}
	return nil
}
