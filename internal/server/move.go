package server

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/mayfly-ca/mayfly/internal/server/config"
	"github.com/mayfly-ca/mayfly/internal/store"
)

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
	_ = os.Remove(store.ReserveFile(path)) // It only takes up space.
	return path + movedSuffix, os.Rename(path, path+movedSuffix)
}

const movedSuffix = ".moved"

func checkNotMoved(location string) error {
	if _, err := os.Lstat(location + movedSuffix); err == nil {
		return fmt.Errorf("%s shows that the deployment was moved to PostgreSQL; set `store` to where it went", location+movedSuffix)
	}
	return nil
}
