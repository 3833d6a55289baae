package store

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"pgregory.net/rapid"

	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestMain(m *testing.M) { os.Exit(OnBothStores(m)) }

func open(t *testing.T, path string) *Store {
	t.Helper()
	s, err := Open(t.Context(), path)
	Check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func TestTheDatabaseIsPrivateAndDurable(t *testing.T) {
	path := filepath.Join(t.TempDir(), "odd ?#% name.db")
	s := open(t, path)
	for _, name := range []string{path, path + "-wal"} {
		if info, err := os.Stat(name); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("%s: %v, %v", name, info, err)
		}
	}
	var mode string
	var synchronous int
	writer := queries{s.backend.(*sqlite).writer}
	Check(t, writer.one(t.Context(), "SELECT * FROM pragma_journal_mode, pragma_synchronous", nil, &mode, &synchronous))
	if mode != "wal" || synchronous != 2 {
		t.Fatalf("journal mode %s, synchronous %d", mode, synchronous)
	}
}

func TestAFailureThatIsIgnoredStillFailsTheCommit(t *testing.T) {
	s, ctx := open(t, NewStore(t)), t.Context()
	err := s.Update(ctx, func(tx engine.Tx) error {
		Check(t, tx.PutPolicy(ctx, 1, []byte("x"), nil))
		sameSerial := []ledger.Record{
			{Seq: 1, Outcome: ledger.Issued, Serial: "7"},
			{Seq: 2, Outcome: ledger.Issued, Serial: "7"},
		}
		_ = tx.Append(ctx, sameSerial, engine.Head{Seq: 2})
		_ = tx.PutPolicy(ctx, 2, []byte("y"), nil)
		return nil
	})
	if err == nil {
		t.Fatal("a serial was stored twice")
	}
	source, _, err := s.PolicySource(ctx, 1)
	records, _ := s.Records(ctx, ledger.RecordFilter{Limit: 10})
	if source != nil || records != nil || err != nil {
		t.Fatalf("part of the commit stayed: %q, %v, %v", source, records, err)
	}
	Check(t, s.Update(ctx, func(tx engine.Tx) error { return tx.PutPolicy(ctx, 1, []byte("x"), nil) }))
}

func TestMigrations(t *testing.T) {
	path, ctx := NewStore(t), t.Context()
	s := open(t, path)
	later := fstest.MapFS{}
	names, _ := fs.Glob(migrations, "migrations/*")
	for _, name := range names {
		later[name] = &fstest.MapFile{Data: []byte("this must not run again")}
	}
	run := func(script string) error {
		later["migrations/999_later.sql"] = &fstest.MapFile{Data: []byte(script)}
		return s.transact(ctx, func(t *tx) error { return t.migrate(ctx, later) })
	}
	if run("CREATE TABLE later (x TEXT); nonsense") == nil {
		t.Fatal("a broken migration passed")
	}
	Check(t, run("CREATE TABLE later (x TEXT)")) // The failed migration left no table behind.
	Check(t, run("CREATE TABLE later (x TEXT)")) // The migration does not run a second time.

	Check(t, s.Close())
	_, err := Open(ctx, path)
	Fails(t, err, "a later Mayfly wrote it")
}

// selects reports whether a filter selects a record, without the help of SQL.
func selects(f ledger.RecordFilter, r ledger.Record) bool {
	matches := func(want, got string) bool { return want == "" || want == got }
	return matches(f.Agent, r.Agent) &&
		matches(f.Session, r.Session) &&
		matches(f.Destination, r.Destination) &&
		matches(string(f.Outcome), string(r.Outcome)) &&
		!r.Time.Before(f.Since) &&
		(f.Until.IsZero() || r.Time.Before(f.Until)) &&
		(f.Before == 0 || r.Seq < f.Before)
}

func TestFiltersAgreeWithAPlainScan(t *testing.T) {
	s, ctx := open(t, NewStore(t)), t.Context()
	start := time.Unix(1e9, 0).UTC()
	outcomes := []ledger.Outcome{ledger.Issued, ledger.Refused, ledger.Changed, ""}
	names := []string{"a", "b", ""}
	var all []ledger.Record
	for i := range 300 {
		all = append(all, ledger.Record{
			Seq: int64(i + 1), Time: start.Add(time.Duration(i/7) * time.Second), Outcome: outcomes[i%3],
			Agent: names[i/3%3], Session: names[i/9%3], Destination: names[i/27%3],
		})
	}
	Check(t, s.Update(ctx, func(tx engine.Tx) error { return tx.Append(ctx, all, engine.Head{Seq: 300}) }))
	slices.Reverse(all)

	Seed(t)
	name := rapid.SampledFrom(names)
	afterStart := func(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }
	moment := rapid.OneOf(rapid.Just(time.Time{}), rapid.Map(rapid.IntRange(-2, 46), afterStart))
	rapid.Check(t, func(t *rapid.T) {
		f := ledger.RecordFilter{
			Agent:       name.Draw(t, "agent"),
			Session:     name.Draw(t, "session"),
			Destination: name.Draw(t, "destination"),
			Outcome:     rapid.SampledFrom(outcomes).Draw(t, "outcome"),
			Since:       moment.Draw(t, "since"),
			Until:       moment.Draw(t, "until"),
			Before:      rapid.Int64Range(0, 310).Draw(t, "before"),
			Limit:       rapid.IntRange(1, 50).Draw(t, "limit"),
		}
		want := slices.DeleteFunc(slices.Clone(all), func(r ledger.Record) bool { return !selects(f, r) })
		got, err := s.Records(ctx, f)
		if want = want[:min(len(want), f.Limit)]; err != nil || fmt.Sprint(got) != fmt.Sprint(want) {
			t.Fatalf("got %d records (%v), want %d", len(got), err, len(want))
		}
	})
}

func TestAnSQLiteFileHasOneServer(t *testing.T) {
	dir := t.TempDir()
	open(t, dir+"/db")
	Check(t, os.Symlink("db", dir+"/link"))
	_, err := Open(t.Context(), dir+"/link")
	Fails(t, err, "another Mayfly has it open")
}

func TestPostgresCommitsDurablyWhateverItsDefault(t *testing.T) {
	s := open(t, StartStores(t, "synchronous_commit = off").URL(t))
	Check(t, s.transact(t.Context(), func(tx *tx) error {
		Equal(t, "synchronous_commit", Must(tx.texts(t.Context(), "SHOW synchronous_commit"))(t)[0], "on")
		return nil
	}))
}

func TestARemotePostgresIsVerifiedUnlessTheURLSaysOtherwise(t *testing.T) {
	t.Setenv("PGSSLMODE", "")
	for url, want := range map[string]bool{
		"postgres://db.test/x":                true,
		"postgres://db.test/x?user=a":         true,
		"postgres://localhost,db.test/x":      true,
		"postgres://db.test/x?sslmode=prefer": false,
		"postgres://127.0.0.1/x":              false,
		"postgres:///x?host=/run/postgresql":  false,
	} {
		c := Must(parseURL(url))(t).ConnConfig
		verified := c.TLSConfig != nil && !c.TLSConfig.InsecureSkipVerify
		Equal(t, url+" is verified", verified, want)
	}
	for _, url := range []string{
		"postgres://u:hunter2@db.test/x",
		"postgres://db.test/x?password=hunter2",
		"postgres://u:1/hunter2@db.test/x",
		"postgres://u:hunter2%@db.test/x",
	} {
		_, parsed := parseURL(url)
		Fails(t, CheckURL(url))
		if shown := fmt.Sprint(CheckURL(url), Name(url), parsed); strings.Contains(shown, "hunter2") {
			t.Errorf("the password of %s is shown in %q", url, shown)
		}
	}
}

func TestNoTextFailsACommit(t *testing.T) {
	s, ctx := open(t, NewStore(t)), t.Context()
	Check(t, s.Update(ctx, func(tx engine.Tx) error {
		for _, want := range []bool{true, false} {
			Equal(t, "it is new", Must(tx.UseNonce(ctx, "scope", "a\x00\xff", "", time.Now()))(t), want)
		}
		_, err := tx.Session(ctx, "\x00")
		return err
	}))
}
