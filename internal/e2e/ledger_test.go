package e2e

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/mayfly-ca/mayfly/ca"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func (d *deployment) database(t *testing.T) *sql.DB {
	t.Helper()
	db := Must(sql.Open("sqlite", filepath.Join(d.dir, "mayfly.db")+"?_pragma=busy_timeout(10000)"))(t)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func (d *deployment) checkpoint(t *testing.T) string {
	t.Helper()
	return Write(t, Dir(t), "checkpoint", d.run(t, "audit", "checkpoint").ok(t))
}

func TestAChangeToTheLiveLedgerIsFoundAndNamed(t *testing.T) {
	t.Parallel()
	for _, tampering := range []struct{ change, want string }{
		{`UPDATE ledger SET record = replace(record, '"bot"', '"bob"') WHERE seq IN (12, 14)`, "record 12 was changed"},
		{`UPDATE ledger SET agent = 'bob' WHERE seq = 12`, "record 12 was changed: its index columns"},
		{`DELETE FROM ledger WHERE seq = 12`, "record 12 is missing"},
		{
			`UPDATE ledger SET seq = -25 + seq WHERE seq IN (12, 13); UPDATE ledger SET seq = -seq WHERE seq < 0`,
			"record 12 was changed",
		},
		{`DELETE FROM ledger WHERE seq >= 14`, "record 14 is missing"},
		{`DELETE FROM ledger WHERE seq <= 5; UPDATE head SET pruned = 5`, "1 to 5 are missing, and nobody pruned them"},
	} {
		t.Run(tampering.want, func(t *testing.T) {
			t.Parallel()
			d := initFiles(t).serve(t).apply(t, simplePolicy(t))
			bot, _ := d.agent(t, "bot")
			c := bot.client(t)
			for range 8 {
				Check(t, issue(t, c, "api"))
			}
			d.run(t, "audit", "verify").exits(t, 0, "Verified the records 1 to")
			good := Write(t, Dir(t), "good", d.run(t, "audit", "export").ok(t))
			evidence := filepath.Join(Dir(t), "evidence")
			Must(d.database(t).ExecContext(t.Context(), tampering.change))(t)
			d.run(t, "audit", "verify").exits(t, 1, "LEDGER_BROKEN", tampering.want)
			d.run(t, "audit", "prune", good).exits(t, 1, "LEDGER_BROKEN", tampering.want, "--force")
			if strings.HasPrefix(tampering.want, "record 12") {
				d.run(t, "audit", "export", "--out", evidence).exits(t, 1, tampering.want)
				Contains(t, Read(t, evidence), `"seq":11,`)
			}
		})
	}
}

func TestTheCAVouchesForNoOtherPast(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, simplePolicy(t))
	early, backup := d.checkpoint(t), filepath.Join(Dir(t), "backup")
	db := d.database(t)
	Must(db.ExecContext(t.Context(), "VACUUM INTO ?", backup))(t)
	d.agent(t, "bot")
	late := d.checkpoint(t)

	// Every hash of a leaf and of a node is changed, as a thorough forger would.
	Must(db.ExecContext(t.Context(), "UPDATE tree SET hashes = randomblob(length(hashes) / ?1 * ?1)", tlog.HashSize))(t)
	d.run(t, "session", "start", "bot").ok(t)
	d.crash(t)
	d.run(t, "audit", "checkpoint").exits(t, 1, "not those that were signed")
	d.run(t, "status").exits(t, 0, "LEDGER_BROKEN")

	// An old copy is whole by itself, and only a checkpoint kept elsewhere tells.
	d.server.Stop(syscall.SIGTERM)
	d.edit(t, "store: mayfly.db", "store: "+backup)
	Check(t, os.Remove(filepath.Join(d.dir, "keys", "checkpoint.json")))
	d.serve(t).run(t, "audit", "verify", "--checkpoint", early).ok(t)
	d.agent(t, "bot")
	d.run(t, "audit", "verify", "--checkpoint", late).exits(t, 1, "not those of the saved checkpoint")
}

func TestPruningRemovesOnlyWhatWasExportedAndProofsStillHold(t *testing.T) {
	t.Parallel()
	policy := replaced(t, simplePolicy(t), "name: web, ", "name: web, how: {quota: 1}, ")
	d := initVault(t, StartVault(t, false), nil).serve(t).apply(t, policy)
	early, dir := d.checkpoint(t), Dir(t)
	export := func(name string, flags ...string) string {
		d.run(t, append([]string{"audit", "export", "--out", filepath.Join(dir, name)}, flags...)...).ok(t)
		return filepath.Join(dir, name)
	}
	bot, session := d.agent(t, "bot")
	bot.issue(t, "api")
	first, exported := export("first"), len(d.records(t))
	d.run(t, "audit", "export", "--out", first).exits(t, 1, "exists already")
	bot.issue(t, "host")
	second := export("second", "--after", fmt.Sprint(exported))

	d.run(t, "audit", "prune", second).exits(t, 1, "lacks the records from 1")
	d.run(t, "audit", "prune", Write(t, dir, "cut", Read(t, first)[:len(Read(t, first))/2])).
		exits(t, 1, "LEDGER_BROKEN")
	foreign := initFiles(t).serve(t).run(t, "audit", "export").ok(t)
	d.run(t, "audit", "prune", Write(t, dir, "foreign", foreign)).exits(t, 1, "not of this CA's ledger")
	d.pipe(t, Read(t, first), "audit", "prune", "-").exits(t, 2, "must be a file")
	d.run(t, "audit", "prune", first, "--before", "1h").exits(t, 0, "from 1 on")
	Equal(t, "records", len(d.records(t)), exported+1)

	d.run(t, "audit", "prune", first).ok(t)
	d.crash(t)
	Equal(t, "the oldest record left", d.records(t, "--session", session)[0].Destination, "host")
	Equal(t, "the session's records", len(d.records(t, "--session", session)), 1)
	var rows int
	Check(t, d.database(t).
		QueryRowContext(t.Context(), "SELECT COUNT(*) FROM ledger WHERE seq <= ?", exported).Scan(&rows))
	Equal(t, "pruned rows that stay, for a certificate that is valid", rows, 1)
	d.run(t, "audit", "verify", "--checkpoint", early).
		exits(t, 0, fmt.Sprint("records ", exported+1), "agree with the saved checkpoint")
	bot.run(t, "issue", "api", "--out", Dir(t)).exits(t, 3, "QUOTA_SPENT")
	d.run(t, "revoke", "--session", session).exits(t, 0, "api: revoked 1")

	third := export("third")
	d.server.Stop(syscall.SIGTERM)
	mayfly(t, "", "audit", "verify", first, second, third, "--checkpoint", early).exits(t, 0, "records 1 to")
	mayfly(t, "", "audit", "verify", third, "--checkpoint", early).exits(t, 1, "give the earlier exports too")
}

func TestFollowingMissesNothingThroughARestart(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, simplePolicy(t))
	bot, _ := d.agent(t, "bot")
	bot.issue(t, "api")
	follower := Start(t, Command("mayfly", "--home", string(d.home), "audit", "list", "--follow", "--outcome", "issued",
		"--json"))
	awaitOutput(t, follower, `"destination":"api"`)
	d.crash(t)
	bot.issue(t, "edge")
	bot.issue(t, "host")
	awaitOutput(t, follower, `"destination":"host"`)
	Equal(t, "records", strings.Count(follower.Output(), `"seq"`), 3)
}

func TestFollowingStartsWithABacklogOfAnyLength(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, simplePolicy(t))
	bot, _ := d.agent(t, "bot")
	c := bot.client(t)
	for range 1100 {
		FailsWith(t, issue(t, c, "secret-db"), ca.NotGranted)
	}
	bot.issue(t, "edge")
	for limit, want := range map[string]int{"0": len(d.records(t)), "1050": 1050, "1": 1} {
		follower := Start(t, Command("mayfly", "--home", string(d.home), "audit", "list", "--follow", "--limit", limit,
			"--json"))
		awaitOutput(t, follower, `"outcome":"issued"`)
		Equal(t, "records", strings.Count(follower.Output(), `"seq"`), want)
	}
}
