package store

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// dump returns the schema's version and every row of an SQLite file, each value with its type.
func dump(t *testing.T, file string) string {
	t.Helper()
	var lines []string
	Check(t, withFile(t.Context(), file, func(tx *tx) error {
		for _, table := range append(Must(tx.tables(t.Context()))(t), "migrations") {
			columns := Must(tx.columns(t.Context(), table))(t)
			values := "quote(" + strings.Join(columns, ") || ' ' || quote(") + ")"
			query := fmt.Sprintf("SELECT '%s ' || %s FROM %[1]s", table, values)
			lines = append(lines, Must(tx.texts(t.Context(), query))(t)...)
		}
		return nil
	}))
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

// An operator backs up before an upgrade, so neither a backup nor a restore may migrate what it copies.
func TestTheFirstReleasesDatabaseSurvivesBackupAndRestoreUnchanged(t *testing.T) {
	t.Parallel()
	dir, ctx := t.TempDir(), t.Context()
	released := Write(t, dir, "released.db", Read(t, "../../testdata/v1/mayfly.db"))
	want := dump(t, released)
	first, restored, second := filepath.Join(dir, "first"), NewStore(t), filepath.Join(dir, "second")

	Check(t, Backup(ctx, released, first))
	if keys := Must(CheckBackup(ctx, first))(t).Keys; len(keys) < 2 {
		t.Errorf("the backup names the keys %v, want the ledger's key and at least one root", keys)
	}
	Check(t, Restore(ctx, first, restored))
	Check(t, Backup(ctx, restored, second))
	Must(CheckBackup(ctx, second))(t)
	for _, file := range []string{released, first, second} {
		Equal(t, "the rows of "+filepath.Base(file), dump(t, file), want)
	}
	s := open(t, restored)
	Equal(t, "it needs recovery", Must(s.NeedsRecovery(ctx))(t), true)
	Check(t, s.MarkRecovered(ctx))
	Equal(t, "it needs recovery after MarkRecovered", Must(s.NeedsRecovery(ctx))(t), false)
}
