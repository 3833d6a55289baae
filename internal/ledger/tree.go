package ledger

import (
	"fmt"
	"math/bits"

	"golang.org/x/mod/sumdb/tlog"
)

// A Tree is the right edge of a Merkle tree: the hash of each complete subtree on that edge, largest first. The edge is
// enough to add a record and to compute the root.
type Tree struct {
	Size int64
	Edge []tlog.Hash
}

// treeAt returns the stored tree as it was when it had size records.
func treeAt(size int64, stored tlog.HashReader) (t Tree, err error) {
	t.Size = size
	// The hashes that tlog asks for are the right edge of the tree.
	_, err = tlog.TreeHash(size, tlog.HashReaderFunc(func(indexes []int64) ([]tlog.Hash, error) {
		t.Edge, err = stored.ReadHashes(indexes)
		return t.Edge, err
	}))
	return t, err
}

// ReadHashes implements [tlog.HashReader] for two uses only: adding a record and computing the root. For both, tlog
// asks for the last hashes of the edge.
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
	// The last stored hash is that of a new subtree, which takes the place of the subtrees that it merged.
	merged := len(stored) - 1
	t.Edge = append(t.Edge[:len(t.Edge)-merged], stored[merged])
	t.Size++
	return stored, nil
}

// Checkpoint returns the tree's size and root.
func (t *Tree) Checkpoint() (Checkpoint, error) {
	root, err := tlog.TreeHash(t.Size, t)
	return Checkpoint{Size: t.Size, Root: root}, err
}

// Extend returns the checkpoint of the stored tree's first size records, after proving that those records extend each
// of the earlier checkpoints. In its errors, "it" is the ledger.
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
