package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func (d *deployment) offline(t *testing.T, args ...string) result {
	t.Helper()
	return mayfly(t, "", append(args, "--config", d.config())...)
}

// backUp copies the running deployment's database, and returns a function that puts the copy back.
func (d *deployment) backUp(t *testing.T, stores *Stores) (restore func()) {
	t.Helper()
	file := filepath.Join(Dir(t), "backup")
	if stores == nil {
		db := d.database(t)
		Must(db.ExecContext(t.Context(), "VACUUM INTO ?", file))(t)
		Check(t, db.Close())
		return func() {
			_, _ = os.Remove(d.dir+"/mayfly.db-wal"), os.Remove(d.dir+"/mayfly.db-shm")
			Check(t, os.Rename(file, d.dir+"/mayfly.db"))
		}
	}
	server := fmt.Sprintf("host=%s port=%d user=postgres dbname=postgres", stores.Dir, stores.Port)
	Must(Run(Command(Program(t, "pg_dump"), "--clean", "--file", file, server)))(t)
	return func() {
		Must(Run(Command("psql", "-X", "--single-transaction", "--set", "ON_ERROR_STOP=1", "--file", file, server)))(t)
	}
}

// awaitMark waits until the mark beside the keys has the phrase.
func (d *deployment) awaitMark(t *testing.T, phrase string) {
	t.Helper()
	Eventually(t, "the mark", func() error {
		if mark := Read(t, d.dir, "keys", "checkpoint.json"); !strings.Contains(mark, phrase) {
			return fmt.Errorf("it is %s", mark)
		}
		return nil
	})
}

func TestARestoredBackupRevivesNothing(t *testing.T) {
	t.Parallel()
	onBothStores(t, func(t *testing.T, d *deployment, stores *Stores) {
		t.Helper()
		bot, session := d.serve(t).apply(t, simplePolicy(t)).agent(t, "bot")
		serial := decode[struct{ Serial string }](t, bot.run(t, "issue", "api", "--out", Dir(t), "--json").ok(t)).Serial
		token := d.run(t, "session", "start", "bot").ok(t)
		guardToken := d.run(t, "guard", "add", "api", "--host", "a").ok(t)
		guard := d.guardHome(t, "api", "b")
		restore, leaked := d.backUp(t, stores), d.run(t, "trust", "edge").ok(t)
		home(Dir(t)).pipe(t, token, "enroll").ok(t)
		d.run(t, "revoke", "--session", session).ok(t)
		d.run(t, "rotate", "edge", "--compromised").ok(t)
		d.apply(t, simplePolicy(t)+"denials: [{name: d, what: edge}]").run(t, "revoke", "--destination", "host").ok(t)
		d.awaitMark(t, `"name":"host"`)
		d.server.Stop(syscall.SIGKILL)
		restore()

		d.offline(t, "serve").exits(t, 1, "STORE_BEHIND", "it ends at record", "mayfly recover")
		d.offline(t, "recover").exits(t, 1, "nothing was changed", "--yes")
		d.offline(t, "recover", "--yes").exits(t, 0, "Ended 2 session(s)", "voided 1 guard token",
			"Revoked again: destination host", "Version 2 is lost", "Replaced the root of edge,", "edge ")
		d.serve(t).run(t, "audit", "verify").ok(t)
		lacks(t, "the trusted roots", d.run(t, "trust", "edge").ok(t), leaked)
		d.run(t, "session", "start", "bot").exits(t, 1, "NO_POLICY", "lost with a restore")
		d.run(t, "status").exits(t, 1, "lost with a restore")
		d.apply(t, simplePolicy(t))
		bot.run(t, "destinations").exits(t, 3, "SESSION_ENDED")
		home(Dir(t)).pipe(t, token, "enroll").exits(t, 3, "SESSION_ENDED")
		home(Dir(t)).pipe(t, guardToken, "enroll").exits(t, 3)
		Equal(t, "the old certificate is revoked",
			Must(guard.client(t).Guard(t.Context(), 0))(t).State().IsRevoked(serial), true)
		bot, _ = d.agent(t, "bot")
		bot.issue(t, "api")
		bot.run(t, "issue", "host", "--out", Dir(t)).exits(t, 3, "REVOKED")
	})
}

func TestAServerStopsWhenItsDatabaseGoesBackUnderIt(t *testing.T) {
	t.Parallel()
	stores := StartStores(t, "")
	d := initFiles(t, "--store", stores.URL(t)).serve(t).apply(t, simplePolicy(t))
	bot, session := d.agent(t, "bot")
	restore := d.backUp(t, stores)
	d.run(t, "revoke", "--session", session).ok(t)
	restore()
	FailsWith(t, issue(t, bot.client(t), "api"), ca.StoreBehind)
	d.run(t, "session", "start", "bot").exits(t, 1, "STORE_BEHIND")
}

func TestAReplicaThatSleptThroughARecoveryServesNoMore(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	bot, _ := c.apply(t, simplePolicy(t)).agent(t, "bot")
	sleeper := bot.via(t, c.address)
	Check(t, issue(t, sleeper, "api"))
	c.offline(t, "recover", "--yes").ok(t) // The ledger only grows.
	FailsWith(t, issue(t, sleeper, "api"), ca.StoreBehind, "restart it")
}

func TestAKeyFolderServesOneServerAndOneDatabase(t *testing.T) {
	t.Parallel()
	stores := StartStores(t, "")
	url := stores.URL(t)
	d := initFiles(t, "--store", url).serve(t).apply(t, simplePolicy(t))
	d.offline(t, "recover", "--yes").exits(t, 1, "a key folder serves only one")
	d.server.Stop(syscall.SIGTERM)
	Check(t, os.Remove(filepath.Join(d.dir, "keys", "checkpoint.json")))
	d.edit(t, url, stores.URL(t))
	d.offline(t, "serve").exits(t, 1, "it is empty, and the deployment's keys exist")
	mayfly(t, "", "init", Dir(t), "--store", "host=127.0.0.1 password="+Secret("not-a-file-name")).
		exits(t, 1, "not a valid URL")
}

func TestAnEmptyDatabaseIsNotANewCA(t *testing.T) {
	t.Parallel()
	d := initVault(t, StartVault(t, false), nil).serve(t).apply(t, simplePolicy(t))
	other, _ := Address(t)
	config := replaced(t, Read(t, d.config()), d.address, other)
	config = replaced(t, config, "https:\n  listen", "#https:\n#  listen")
	second := Write(t, d.dir, "second.yaml", config)
	mayfly(t, "", "serve", "--config", second).exits(t, 1, "another Mayfly has it open")
	d.offline(t, "recover", "--yes").exits(t, 1, "another Mayfly has it open")
	d.server.Stop(syscall.SIGTERM)
	d.edit(t, "mayfly.db", "mayfy.db")
	d.offline(t, "serve").exits(t, 1, "STORE_BEHIND", "it is empty", "check `store`")

	// Nor does dev put its example in the place of a real policy.
	d.edit(t, "mayfy.db", "mayfly.db")
	dev := Start(t, Command("mayfly", "dev", "--dir", d.dir))
	awaitOutput(t, dev, "audit list")
	d.run(t, "trust", "api").ok(t)
	dev.Stop(syscall.SIGTERM)

	d.edit(t, "mayfly.db", "mayfy.db")
	d.offline(t, "recover", "--yes").exits(t, 1, "nothing was changed", "--new-ca")
	d.offline(t, "recover", "--yes", "--new-ca").exits(t, 0, "The records from 1 on are lost")
	d.serve(t).apply(t, simplePolicy(t))
}

func TestADeploymentMovesToPostgresWhole(t *testing.T) {
	t.Parallel()
	stores, d := StartStores(t, ""), initFiles(t)
	d.configure(t, "environments: {prod: {secrets: [{file: "+Write(t, d.dir, "secret", secretA)+"}]}}")
	approver, key := d.serve(t).keygen(t)
	d.apply(t, `
destinations: {api: {kind: x509}, rare: {kind: ssh}, bank: {kind: jwt, audience: a}}
agents: {bot: {}}
approvers: {finance: {key: `+key+`}}
grants:
  - {name: a, who: bot, what: api, params: {n: {pin: true}}}
  - {name: b, who: bot, what: rare, how: {login: a, quota: 1}}
  - {name: c, who: bot, what: bank, how: {confirm: finance}}`)
	bot, _ := d.agent(t, "bot")
	ended, session := d.agent(t, "bot")
	bot.issue(t, "api", "--param", "n=1")
	bot.issue(t, "rare")
	ended.issue(t, "rare")
	d.run(t, "revoke", "--session", session).ok(t)
	guard, delivery := d.guardHome(t, "rare", "a"), deliver(t, secretA, "prod", "one", time.Now(), "{}")
	d.verify(t, delivery).ok(t)
	approval := strings.TrimSpace(bot.run(t, "issue", "bank", "--out", Dir(t)).exits(t, 4).stdout)
	saved, roots, ledger, url := d.checkpoint(t), d.run(t, "trust", "api").ok(t), d.records(t), stores.URL(t)

	d.offline(t, "move", url).exits(t, 1, "another Mayfly has it open")
	d.server.Stop(syscall.SIGTERM)
	d.offline(t, "move", "postgres://u:"+Secret("not-for-a-command-line")+"@127.0.0.1/x").
		exits(t, 2, "holds a password")
	taken := stores.URL(t)
	initFiles(t, "--store", taken).serve(t)
	d.offline(t, "move", taken).exits(t, 1, "holds a deployment already")
	d.offline(t, "move", url).exits(t, 0, "store: ", "mayfly.db.moved")
	d.offline(t, "serve").exits(t, 1, "was moved to PostgreSQL")
	d.offline(t, "move", stores.URL(t)).exits(t, 1, "was moved to PostgreSQL")

	d.edit(t, "mayfly.db", `"`+url+`"`)
	d.serve(t).run(t, "audit", "verify", "--checkpoint", saved).ok(t)
	Equal(t, "the roots", d.run(t, "trust", "api").ok(t), roots)
	// The newest record is that of the server's new intermediate.
	if moved := d.records(t)[1:]; !reflect.DeepEqual(moved, ledger) {
		t.Fatalf("the ledger after the move:\n%+v\nwant:\n%+v", moved, ledger)
	}
	bot.issue(t, "api", "--param", "n=1")
	bot.run(t, "issue", "api", "--param", "n=2", "--out", Dir(t)).exits(t, 3, "pinned")
	bot.run(t, "issue", "rare", "--out", Dir(t)).exits(t, 3, "QUOTA_SPENT")
	ended.run(t, "destinations").exits(t, 3, "SESSION_ENDED")
	d.verify(t, delivery).exits(t, 3, "WEBHOOK_REPLAYED")
	Equal(t, "revoked certificates", len(Must(guard.client(t).Guard(t.Context(), 0))(t).State().GetRevoked()), 1)
	approver.run(t, "approve", approval).ok(t)
	bot.issue(t, "bank")
}
