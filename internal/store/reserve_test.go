package store

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mayfly-ca/mayfly/ca"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// Deleting rows does not shrink an SQLite file, so the disk is as full after pruning as it was before.
func TestDeletingRowsEndsTheUseOfTheReserve(t *testing.T) {
	t.Parallel()
	dir, ctx := t.TempDir(), t.Context()
	s := open(t, filepath.Join(dir, "mayfly.db"))
	s.backend.(*sqlite).space.freeSpace = func() (int64, error) {
		free := int64(64 * mebibyte)
		for _, entry := range Must(os.ReadDir(dir))(t) {
			free -= Must(entry.Info())(t).Size()
		}
		if free < 0 {
			t.Fatalf("the files are %d bytes too large for the disk", -free)
		}
		return free, nil
	}
	run := func(query string, args ...any) {
		Check(t, s.transact(ctx, func(tx *tx) error { return tx.write(ctx, query, args...) }))
	}
	FailsWith(t, s.MaintainReserve(ctx), ca.DiskFull, "less than 32 MiB")
	run("CREATE TABLE bulk (text TEXT)")
	for !s.OnReserve() {
		run("INSERT INTO bulk VALUES ($1)", strings.Repeat("x", mebibyte))
	}
	FailsWith(t, s.MaintainReserve(ctx), ca.DiskFull, "disk is full")

	run("DELETE FROM bulk")
	Equal(t, "on reserve after the deletion", s.OnReserve(), false)
}

func TestAReplicaLearnsThatAnotherGaveUpTheReserve(t *testing.T) {
	t.Parallel()
	url, ok := postgresURL(t)
	if !ok {
		return
	}
	first, second, ctx := open(t, url), open(t, url), t.Context()
	Check(t, first.MaintainReserve(ctx))
	for _, table := range []string{marginTable, reserveTable} {
		size := askWriter(t, second, "SELECT pg_size_pretty(pg_relation_size('"+table+"'))")
		Equal(t, "the size of "+table, size, "32 MB")
	}
	runOutOfSpace := func(s *Store) {
		Fails(t, s.transact(ctx, func(tx *tx) error { return tx.write(ctx, "DO 'BEGIN RAISE disk_full; END'") }))
	}
	runOutOfSpace(first)
	runOutOfSpace(second)
	Check(t, commitNothing(ctx, first))
	Equal(t, "the first is on reserve after both failed once", first.OnReserve(), false)
	Equal(t, "the second is on reserve after both failed once", second.OnReserve(), false)

	runOutOfSpace(first)
	Check(t, commitNothing(ctx, second))
	Equal(t, "the first is on reserve after it failed again", first.OnReserve(), true)
	Equal(t, "the second is on reserve after the first failed again", second.OnReserve(), true)
}
