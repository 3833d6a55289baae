package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// loseDatabase leaves a stopped deployment with no SQLite file, or with an empty database on PostgreSQL.
func (d *deployment) loseDatabase(t *testing.T, stores *Stores) {
	t.Helper()
	for _, file := range Must(filepath.Glob(d.dir + "/mayfly.db*"))(t) {
		Check(t, os.Remove(file))
	}
	if stores != nil {
		_, schema, _ := strings.Cut(Read(t, d.config()), "search_path=")
		schema = schema[:strings.IndexAny(schema, "\"' \n")]
		stores.SQL(t, "DROP SCHEMA "+schema+" CASCADE; CREATE SCHEMA "+schema+" AUTHORIZATION mayfly")
	}
}

func TestABackupTakenUnderLoadRestoresALostMachine(t *testing.T) {
	t.Parallel()
	onBothStores(t, func(t *testing.T, d *deployment, stores *Stores) {
		t.Helper()
		bot, _ := d.serve(t).apply(t, simplePolicy(t)).agent(t, "bot")
		export, backup := filepath.Join(Dir(t), "export"), filepath.Join(Dir(t), "backup")
		d.run(t, "audit", "export", "--out", export).ok(t)
		d.run(t, "audit", "prune", export).ok(t)
		d.run(t, "revoke", "--destination", "edge").ok(t)
		l := startLoad(t, bot, 8, "api", "host")
		l.await(t, 200)
		l.mu.Lock()
		beforeBackup := &load{stop: func() {}, serials: l.serials}
		l.mu.Unlock()
		saved := d.checkpoint(t)

		d.offline(t, "backup", backup).exits(t, 0, "Wrote and checked", "private keys")
		l.await(t, 50)
		l.stop()
		Equal(t, "the calls that failed meanwhile", len(l.failures), 0)
		modes := map[string]os.FileMode{"": 0o700, "keys": 0o700, "mayfly.db": 0o600, "mayfly.yaml": 0o600}
		for name, want := range modes {
			Equal(t, "the mode of "+name, Must(os.Stat(filepath.Join(backup, name)))(t).Mode().Perm(), want)
		}
		d.offline(t, "backup", backup).exits(t, 1, "exists already")
		d.offline(t, "restore", backup).exits(t, 1, "another Mayfly has it open")
		d.server.Stop(syscall.SIGKILL)
		d.offline(t, "restore", backup).exits(t, 1, "never overwritten")

		// The key folder goes too, and with it the checkpoint that would show that records were lost.
		d.loseDatabase(t, stores)
		Check(t, os.RemoveAll(d.dir+"/keys"))
		Write(t, d.dir, "mayfly.yaml", Read(t, backup, "mayfly.yaml"))
		d.offline(t, "backup", backup+"2").exits(t, 1, "holds no deployment")
		d.offline(t, "restore", backup).exits(t, 0, "mayfly recover")
		d.offline(t, "serve").exits(t, 1, "STORE_BEHIND", "restored from a backup", "mayfly recover")
		d.offline(t, "recover", "--yes").ok(t)

		d.serve(t).run(t, "audit", "verify", "--checkpoint", saved).ok(t)
		beforeBackup.isRecorded(t, d)
		bot.run(t, "destinations").exits(t, 3, "SESSION_ENDED")
		bot, _ = d.apply(t, simplePolicy(t)).agent(t, "bot")
		bot.issue(t, "api")
		bot.issue(t, "host")
		bot.run(t, "issue", "edge", "--out", Dir(t)).exits(t, 3, "REVOKED")
		Equal(t, "the files beside the backup", len(Must(os.ReadDir(filepath.Dir(backup)))(t)), 1)
	})
}

func TestARestoreKeepsTheCheckpointBesideTheKeys(t *testing.T) {
	t.Parallel()
	d, backup := initFiles(t).serve(t).apply(t, simplePolicy(t)), filepath.Join(Dir(t), "backup")
	d.offline(t, "backup", backup).ok(t)
	d.run(t, "revoke", "--destination", "host").ok(t)
	d.awaitMark(t, `"name":"host"`)
	d.server.Stop(syscall.SIGKILL)
	Check(t, os.Remove(d.dir+"/mayfly.db"))
	d.offline(t, "restore", backup).exits(t, 1, "mayfly.db-wal exists")
	d.loseDatabase(t, nil)
	d.offline(t, "restore", backup).exits(t, 0, "0 key(s)")
	d.offline(t, "recover", "--yes").exits(t, 0, "Revoked again: destination host")
}

func TestABackupSaysThatVaultsKeysAreNotInIt(t *testing.T) {
	t.Parallel()
	d, backup := initVault(t, StartVault(t, false), nil).serve(t), filepath.Join(Dir(t), "backup")
	d.offline(t, "backup", backup).exits(t, 0, "The keys are in Vault")
	Equal(t, "the files in the backup", len(Must(os.ReadDir(backup))(t)), 2)
}

func TestABackupOrARestoreThatIsFaultyFails(t *testing.T) {
	t.Parallel()
	d, parent := initFiles(t).serve(t).apply(t, simplePolicy(t)), Dir(t)
	d.server.Stop(syscall.SIGTERM)
	backup, good := filepath.Join(parent, "backup"), filepath.Join(Dir(t), "good")
	d.offline(t, "backup", good).ok(t)
	d.offline(t, "backup", parent+"/missing/backup").exits(t, 1, "no such file", "name a new folder")

	Check(t, os.Remove(Must(filepath.Glob(d.dir + "/keys/clients-*.pem"))(t)[0]))
	d.offline(t, "backup", backup).exits(t, 1, "missing from the key folder", "it is kept as "+backup+".incomplete-")
	db := d.database(t)
	const change = `UPDATE ledger SET record = replace(record, '"event"', '"Event"') WHERE seq = 2`
	Must(db.ExecContext(t.Context(), change))(t)
	Check(t, db.Close())
	d.offline(t, "backup", backup).exits(t, 1, "record 2 is missing or was changed")
	_, err := os.Stat(backup)
	if !os.IsNotExist(err) {
		t.Fatalf("looking for a faulty copy under the backup's name: got %v, want no such file", err)
	}

	d.offline(t, "restore", d.dir).exits(t, 1, "it is not a backup")
	d.loseDatabase(t, nil)
	d.offline(t, "restore", parent).exits(t, 1, "give a folder that `mayfly backup` wrote")
	whole := Read(t, good, "mayfly.db")
	Write(t, good, "mayfly.db", whole[:len(whole)/2])
	d.offline(t, "restore", good).exits(t, 1, "malformed", "restore another backup")
	Equal(t, "the files that a failed restore left", len(Must(filepath.Glob(d.dir+"/mayfly.db*"))(t)), 0)
}
