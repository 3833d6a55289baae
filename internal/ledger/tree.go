// Package ledger makes the ledger provable: a Merkle tree over its records (RFC
// 6962), signed checkpoints of that tree, and an export that is verified with no
// server. docs/ledger.md has the formats.
package ledger

import (
	"fmt"
	"math/bits"

	"golang.org/x/mod/sumdb/tlog"
)

// A Tree is all that it takes to add to one and to know its root: the hash of
// each complete subtree on its right edge, largest first.
type Tree struct {
	Size int64
	Edge []tlog.Hash
}

// treeAt returns the tree as it was at a size.
func treeAt(size int64, stored tlog.HashReader) (t Tree, err error) {
	t.Size = size
	_, err = tlog.TreeHash(size, tlog.HashReaderFunc(func(indexes []int64) ([]tlog.Hash, error) {
		t.Edge, err = stored.ReadHashes(indexes)
		return t.Edge, err
	}))
	return t, err
}

// ReadHashes serves tlog, which for adding and for the root asks only for the end of the edge.
func (t *Tree) ReadHashes(indexes []int64) ([]tlog.Hash, error) {
	if len(t.Edge) != bits.OnesCount64(uint64(t.Size)) { //nolint:gosec // A negative size fails as well.
		return nil, fmt.Errorf("%d hashes are not the edge of a tree of %d records", len(t.Edge), t.Size)
	}
	return t.Edge[len(t.Edge)-len(indexes):], nil
}

// Add adds a record by its hash, and returns the hashes to store for it.
func (t *Tree) Add(record tlog.Hash) ([]tlog.Hash, error) {
	stored, err := tlog.StoredHashesForRecordHash(t.Size, record, t)
	if err != nil {
		return nil, err
	}
	t.Size, t.Edge = t.Size+1, append(t.Edge[:len(t.Edge)-len(stored)+1], stored[len(stored)-1])
	return stored, nil
}

// Checkpoint returns the tree's size and root.
func (t *Tree) Checkpoint() (Checkpoint, error) {
	root, err := tlog.TreeHash(t.Size, t)
	return Checkpoint{t.Size, root}, err
}

// Extend returns the checkpoint of the stored tree at a size, once it has proved
// that this extends each of the earlier ones.
func Extend(stored tlog.HashReader, size int64, earlier ...Checkpoint) (next Checkpoint, err error) {
	for _, old := range earlier {
		if old.Size > size {
			return next, fmt.Errorf("it ends at record %d, and had %d", size, old.Size)
		}
	}
	next.Size = size
	if next.Root, err = tlog.TreeHash(size, stored); err != nil {
		return next, err
	}
	for _, old := range earlier {
		if old.Size == 0 {
			continue
		}
		proof, err := tlog.ProveTree(size, old.Size, stored)
		if err != nil {
			return next, err
		}
		if !next.extends(old, proof) {
			return next, fmt.Errorf("its first %d records are not those that were signed", old.Size)
		}
	}
	return next, nil
}

func (c Checkpoint) extends(old Checkpoint, proof tlog.TreeProof) bool {
	return tlog.CheckTree(proof, c.Size, c.Root, old.Size, old.Root) == nil
}
