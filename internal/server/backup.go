package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/mayfly-ca/mayfly/internal/keys/filekeys"
	"github.com/mayfly-ca/mayfly/internal/plumbing/atomicfile"
	"github.com/mayfly-ca/mayfly/internal/server/config"
	"github.com/mayfly-ca/mayfly/internal/store"
)

// The names inside a backup's folder.
const (
	backupConfig   = "mayfly.yaml"
	backupDatabase = "mayfly.db"
	backupKeys     = "keys"
)

// A BackupResult says what [Backup] wrote.
type BackupResult struct {
	LastRecord int64
	Keys       int // 0 if they are in Vault
}

// Backup writes a deployment's configuration file, database and key files to a new folder, and checks the copies. The
// folder gets its name only then, so one with that name is whole.
func Backup(ctx context.Context, cfg *config.Config, configFile, dir string) (*BackupResult, error) {
	location, err := cfg.Location()
	if err != nil {
		return nil, err
	}
	if err := checkNotMoved(location); err != nil {
		return nil, err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if _, err := os.Lstat(dir); err == nil {
		return nil, fmt.Errorf("%s exists already; name a new folder", dir)
	}
	work, err := os.MkdirTemp(filepath.Dir(dir), filepath.Base(dir)+".incomplete-*")
	if err != nil {
		return nil, fmt.Errorf("%w; name a new folder inside one that this user can write to", err)
	}

	// The keys come after the database, so that they include each one that it names.
	result := &BackupResult{}
	err = store.Backup(ctx, location, filepath.Join(work, backupDatabase))
	if err == nil && cfg.KeyFolder != "" {
		result.Keys, err = copyKeys(cfg.KeyFolder, filepath.Join(work, backupKeys))
	}
	if err == nil {
		err = copyFile(configFile, filepath.Join(work, backupConfig))
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(work))
	}

	result.LastRecord, err = checkBackup(ctx, work, cfg.KeyFolder != "")
	if ctx.Err() != nil {
		return nil, errors.Join(ctx.Err(), os.RemoveAll(work))
	} else if err != nil {
		// The fault is probably in the deployment itself, and a faulty copy is worth more than none.
		return nil, fmt.Errorf("the copy failed its check: %w; it is kept as %s; "+
			"keep your earlier backups, and run `mayfly status` and `mayfly audit verify`", err, work)
	}
	if err := os.Rename(work, dir); err != nil {
		return nil, err
	}
	if parent, err := os.Open(filepath.Dir(dir)); err == nil {
		_ = parent.Sync() // Not every system can sync a folder.
		_ = parent.Close()
	}
	return result, nil
}

func checkBackup(ctx context.Context, dir string, hasKeys bool) (lastRecord int64, _ error) {
	contents, err := store.CheckBackup(ctx, filepath.Join(dir, backupDatabase))
	if err != nil {
		return 0, err
	}
	if !hasKeys {
		return contents.LastRecord, nil
	}
	folder, err := filekeys.Open(filepath.Join(dir, backupKeys))
	if err != nil {
		return 0, err
	}
	for _, key := range contents.Keys {
		if folder.Check(ctx, key) != nil {
			return 0, fmt.Errorf("the key %s is missing from the key folder, or is not the one that the database names",
				key.Name)
		}
	}
	return contents.LastRecord, nil
}

// Restore puts a backup's database where the configuration has its store, and adds the keys that its key folder lacks.
// It returns how many keys that were.
func Restore(ctx context.Context, cfg *config.Config, dir string) (keys int, _ error) {
	location, err := cfg.Location()
	if err != nil {
		return 0, err
	}
	if err := checkNotMoved(location); err != nil {
		return 0, err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return 0, err
	}
	if err := store.Restore(ctx, filepath.Join(dir, backupDatabase), location); err != nil {
		return 0, err
	}
	if cfg.KeyFolder == "" {
		return 0, nil
	}
	from := filepath.Join(dir, backupKeys)
	if keys, err = copyKeys(from, cfg.KeyFolder); err != nil {
		return 0, fmt.Errorf("the database is restored, but the keys are not: %w; copy the files of %s to %s",
			err, from, cfg.KeyFolder)
	}
	return keys, nil
}

// copyKeys copies the key files that the other folder lacks. It leaves out the checkpoint beside them: an old one
// would hide what a restore has lost.
func copyKeys(from, to string) (copied int, _ error) {
	entries, err := os.ReadDir(from)
	if err != nil {
		return 0, err
	}
	if err := os.MkdirAll(to, 0o700); err != nil {
		return 0, err
	}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".pem" {
			continue
		}
		err := copyFile(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name()))
		if errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrNotExist) {
			continue // The other folder has it, or a running server has just deleted it.
		} else if err != nil {
			return 0, err
		}
		copied++
	}
	return copied, nil
}

func copyFile(from, to string) error {
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return atomicfile.Create(to, content, 0o600)
}
