package store

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// addToTree adds the hashes of records to the Merkle tree, which has size records so far.
func (t *tx) addToTree(ctx context.Context, size int64, records []tlog.Hash) error {
	var added []byte
	tree := ledger.Tree{Size: size, Edge: splitHashes(t.edge)}
	for _, record := range records {
		stored, err := tree.Add(record)
		if err != nil {
			return fmt.Errorf("the ledger's head was changed: %w", err)
		}
		added = joinHashes(added, stored)
	}
	t.edge = joinHashes(nil, tree.Edge)
	return t.write(ctx, "INSERT INTO tree (start, hashes) VALUES ($1, $2)", tlog.StoredHashIndex(0, size), added)
}

func joinHashes(to []byte, hashes []tlog.Hash) []byte {
	for _, h := range hashes {
		to = append(to, h[:]...)
	}
	return to
}

// splitHashes reverses [joinHashes]. It ignores an incomplete hash at the end.
func splitHashes(joined []byte) (hashes []tlog.Hash) {
	for h := range slices.Chunk(joined[:len(joined)-len(joined)%tlog.HashSize], tlog.HashSize) {
		hashes = append(hashes, tlog.Hash(h))
	}
	return hashes
}

// Tree implements [engine.Store].
func (s *Store) Tree(ctx context.Context) tlog.HashReader {
	return tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, err error) {
		for _, index := range indexes {
			found, err := s.hashes(ctx, index, index)
			if err != nil {
				return nil, ca.Errorf(ca.StoreUnavailable, "the CA cannot read the ledger's tree").
					WithHint("try again").
					WithCause(err)
			}
			if len(found) == 0 {
				level, n := tlog.SplitStoredHashIndex(index)
				return nil, fmt.Errorf("the tree lacks its hash of the records up to %d", (n+1)<<level)
			}
			hashes = append(hashes, found[0])
		}
		return hashes, nil
	})
}

// hashes returns the stored hashes whose indexes lie between from and through, inclusive. It stops at the first gap.
func (q queries) hashes(ctx context.Context, from, through int64) (hashes []tlog.Hash, err error) {
	const query = `SELECT start, hashes FROM tree
		WHERE start >= (SELECT MAX(start) FROM tree WHERE start <= $1) AND start <= $2 ORDER BY start`
	err = q.each(ctx, query, []any{from, through}, func(rows row) error {
		var (
			start  int64
			joined []byte
		)
		err := rows.Scan(&start, &joined)
		for i, h := range splitHashes(joined) {
			index := start + int64(i)
			isNext := index == from+int64(len(hashes))
			if isNext && index <= through {
				hashes = append(hashes, h)
			}
		}
		return err
	})
	return hashes, err
}
