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
	Keys       int // the number of key files; 0 if the keys are in Vault
}

// Backup writes a deployment's configuration file, database and key files to a new folder, and checks the copies. The
// folder gets its final name only after the check, so a folder with that name is always a complete backup.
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

	result := &BackupResult{}
	if result.Keys, err = writeBackup(ctx, cfg, location, configFile, work); err != nil {
		return nil, errors.Join(err, os.RemoveAll(work))
	}

	result.LastRecord, err = checkBackup(ctx, work, cfg.KeyFolder != "")
	if ctx.Err() != nil {
		return nil, errors.Join(ctx.Err(), os.RemoveAll(work))
	}
	if err != nil {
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

// writeBackup copies a deployment into dir, and returns the number of key files that it copied.
func writeBackup(ctx context.Context, cfg *config.Config, location, configFile, dir string) (keys int, err error) {
	if err := store.Backup(ctx, location, filepath.Join(dir, backupDatabase)); err != nil {
		return 0, err
	}
	// Copy the keys after the database, so that the backup has every key that its database names.
	if cfg.KeyFolder != "" {
		if keys, err = copyKeys(cfg.KeyFolder, filepath.Join(dir, backupKeys)); err != nil {
			return 0, err
		}
	}
	return keys, copyFile(configFile, filepath.Join(dir, backupConfig))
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

// Restore copies a backup's database to the configured store, and adds the keys that the configured key folder lacks.
// It returns the number of keys that it added.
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

// copyKeys copies the key files that the target folder lacks. It leaves out the stored checkpoint, because an old
// checkpoint would hide that a restore has lost records.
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
			continue // The target has the key already, or a running server has just deleted it.
		}
		if err != nil {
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
