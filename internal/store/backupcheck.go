package store

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// BackupContents is what [CheckBackup] found.
type BackupContents struct {
	LastRecord int64
	// Keys are the keys that a server would need from its key holder.
	Keys []pki.Key
}

// CheckBackup has SQLite check a backup's tables and indexes, and then verifies every record against the last
// checkpoint.
func CheckBackup(ctx context.Context, file string) (*BackupContents, error) {
	var contents *BackupContents
	rollBack := errors.New("roll back")
	err := withFile(ctx, file, func(t *tx) (err error) {
		if err := t.checkIntegrity(ctx); err != nil {
			return err
		}
		// The queries need the current schema. The rollback leaves the file with the schema that it had.
		if err := t.migrate(ctx, migrations); err != nil {
			return err
		}
		if contents, err = (&Store{queries: t.queries}).checkContents(ctx); err != nil {
			return err
		}
		return rollBack
	})
	if !errors.Is(err, rollBack) {
		return nil, err
	}
	return contents, nil
}

func (q queries) checkIntegrity(ctx context.Context) error {
	var result string
	if err := q.one(ctx, "PRAGMA integrity_check(1)", nil, &result); err != nil {
		return err
	}
	if result != "ok" {
		return fmt.Errorf("the database is damaged: %s", result)
	}
	return nil
}

func (s *Store) checkContents(ctx context.Context) (*BackupContents, error) {
	checkpointKey, err := s.CheckpointKey(ctx)
	if err != nil {
		return nil, err
	} else if checkpointKey == nil {
		return nil, errNoDeployment
	}
	head, err := s.Head(ctx)
	if err != nil {
		return nil, err
	}
	signed, err := s.lastSigned(ctx, checkpointKey)
	if err != nil {
		return nil, err
	}
	rebuilt, err := s.hashRecords(ctx, head)
	if err != nil {
		return nil, err
	}
	if _, err := ledger.Extend(s.Tree(ctx), head.Seq, signed, rebuilt); err != nil {
		return nil, fmt.Errorf("the ledger was changed: %w", err)
	}

	authorities, err := s.Authorities(ctx)
	if err != nil {
		return nil, err
	}
	contents := &BackupContents{LastRecord: head.Seq, Keys: []pki.Key{checkpointKey.Key}}
	for _, a := range authorities {
		for _, g := range a.Generations {
			if g.State != rotation.Retired {
				contents.Keys = append(contents.Keys, g.Key)
			}
		}
	}
	return contents, nil
}

// lastSigned verifies and returns the last checkpoint, which is always signed by the current key. If there is no
// checkpoint, it returns the zero Checkpoint, which stands for an empty ledger.
func (s *Store) lastSigned(ctx context.Context, checkpointKey *engine.CheckpointKey) (ledger.Checkpoint, error) {
	last, err := s.LastCheckpoint(ctx)
	if err != nil {
		return ledger.Checkpoint{}, err
	}
	if last == nil {
		return ledger.Checkpoint{}, nil
	}
	public, _ := checkpointKey.Key.Public.(ed25519.PublicKey)
	key, err := ledger.NewKey("mayfly/"+checkpointKey.Key.Name, public)
	if err != nil {
		return ledger.Checkpoint{}, err
	}
	checkpoint, err := key.Open(last.Note)
	if err != nil {
		return checkpoint, fmt.Errorf("the last checkpoint is not the CA's: %w", err)
	}
	return checkpoint, nil
}

// hashRecords rebuilds the Merkle tree from the records that were not pruned, and returns its checkpoint.
func (s *Store) hashRecords(ctx context.Context, head engine.Head) (ledger.Checkpoint, error) {
	tree := ledger.Tree{Size: head.Pruned}
	// The hashes that tlog asks for are the right edge of the tree.
	_, err := tlog.TreeHash(tree.Size, tlog.HashReaderFunc(func(indexes []int64) (_ []tlog.Hash, err error) {
		tree.Edge, err = s.Tree(ctx).ReadHashes(indexes)
		return tree.Edge, err
	}))
	if err != nil {
		return ledger.Checkpoint{}, err
	}
	for tree.Size < head.Seq {
		entries, err := s.Entries(ctx, tree.Size, head.Seq)
		if err != nil {
			return ledger.Checkpoint{}, err
		} else if len(entries) == 0 {
			return ledger.Checkpoint{}, fmt.Errorf("record %d is missing", tree.Size+1)
		}
		for _, e := range entries {
			if e.Seq != tree.Size+1 || tlog.RecordHash(e.Record) != e.Hash {
				return ledger.Checkpoint{}, fmt.Errorf("record %d is missing or was changed", tree.Size+1)
			}
			if _, err := tree.Add(e.Hash); err != nil {
				return ledger.Checkpoint{}, err
			}
		}
	}
	return tree.Checkpoint()
}
