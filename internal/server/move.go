package server

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/mayfly-ca/mayfly/internal/server/config"
	"github.com/mayfly-ca/mayfly/internal/store"
)

// movedSuffix is added to the name of an SQLite file that was moved to PostgreSQL.
const movedSuffix = ".moved"

// Move copies a deployment's SQLite file to PostgreSQL. It then renames the file, so that no server can keep using
// it, and returns the file's new path.
func Move(ctx context.Context, cfg *config.Config, to string, done func(table string, rows int64)) (string, error) {
	path, err := cfg.Location()
	if err != nil {
		return "", err
	}
	if store.IsPostgres(path) {
		return "", errors.New("the configuration names PostgreSQL already; change `store` only after the move")
	}
	if err := checkNotMoved(path); err != nil {
		return "", err
	}
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("%w; there is nothing to move", err)
	}
	source, err := store.Open(ctx, path)
	if err != nil {
		return "", err
	}
	err = copyStore(ctx, source, to, done)
	if err := errors.Join(err, source.Close()); err != nil {
		return "", err
	}
	_ = os.Remove(store.ReserveFile(path)) // A reserve file that stays only takes up space.
	return path + movedSuffix, os.Rename(path, path+movedSuffix)
}

func copyStore(ctx context.Context, source *store.Store, to string, done func(table string, rows int64)) error {
	target, err := store.Open(ctx, to)
	if err != nil {
		return err
	}
	err = source.CopyTo(ctx, target, done)
	return errors.Join(err, target.Close())
}

func checkNotMoved(location string) error {
	if _, err := os.Lstat(location + movedSuffix); err == nil {
		return fmt.Errorf("%s shows that the deployment was moved to PostgreSQL; set `store` to where it went",
			location+movedSuffix)
	}
	return nil
}
