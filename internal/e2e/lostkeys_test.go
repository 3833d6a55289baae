package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

const replaceKeys = "--replace-unsafe-root"

// ownKeys returns the holder's names for the CA's first root and for the ledger's first key.
func (d *deployment) ownKeys(t *testing.T) (root, ledger string) {
	t.Helper()
	for _, r := range d.records(t, "--outcome", "changed") {
		if r.Event == "root.create" && r.Destination == "" {
			root = r.Details["key_name"]
		} else if r.Event == "ledger.key" {
			ledger, _, _ = strings.Cut(strings.TrimPrefix(r.Details["key"], "mayfly/"), "+")
		}
	}
	return root, ledger
}

func (d *deployment) ledgerKey(t *testing.T) string {
	t.Helper()
	return decode[struct{ Key string }](t, d.run(t, "audit", "checkpoint", "--json").ok(t)).Key
}

// restartReplacingKeys stops the server, and starts it with the flag.
func (d *deployment) restartReplacingKeys(t *testing.T) {
	t.Helper()
	d.server.Stop(syscall.SIGTERM)
	d.server = Start(t, Command("mayfly", "serve", "--config", d.config(), replaceKeys))
	awaitOutput(t, d.server, "msg=serving")
}

func (d *deployment) exportTo(t *testing.T, flags ...string) string {
	t.Helper()
	return Write(t, Dir(t), "export", d.run(t, append([]string{"audit", "export"}, flags...)...).ok(t))
}

func deleteVaultKey(t *testing.T, v *Vault, name string) {
	t.Helper()
	v.Write(t, "mayfly/keys/"+name+"/config", map[string]any{"deletion_allowed": true})
	Must(v.Root.Logical().Delete("mayfly/keys/" + name))(t)
}

func TestALostLedgerKeyIsReplacedAndOldProofsHold(t *testing.T) {
	t.Parallel()
	for _, loss := range []string{"deleted", "exportable"} {
		t.Run(loss, func(t *testing.T) {
			t.Parallel()
			v := StartVault(t, false)
			d := initVault(t, v, nil).serve(t).apply(t, simplePolicy(t))
			bot, _ := d.agent(t, "bot")
			_, name := d.ownKeys(t)
			saved, oldKey, before := d.checkpoint(t), d.ledgerKey(t), d.exportTo(t)
			if loss == "deleted" {
				deleteVaultKey(t, v, name)
			} else {
				v.Write(t, "mayfly/keys/"+name+"/config", map[string]any{"exportable": true})
			}
			bot.issue(t, "api")
			d.run(t, "status").exits(t, 0, "the ledger's key", replaceKeys)
			d.run(t, "audit", "verify").exits(t, 0, "no checkpoint covers")

			d.restartReplacingKeys(t)
			Contains(t, d.server.Output(), "replaced the ledger's key")
			bot.issue(t, "api") // Its pin is still good.
			newKey, after := d.ledgerKey(t), d.exportTo(t)
			d.run(t, "audit", "verify", "--checkpoint", saved).
				exits(t, 0, "key changed", oldKey, newKey, "agree with the saved")
			d.run(t, "audit", "verify", "--key", oldKey).exits(t, 1, "key changed")
			mayfly(t, "", "audit", "verify", before, "--checkpoint", saved).ok(t)
			mayfly(t, "", "audit", "verify", after, "--checkpoint", saved).exits(t, 1, "key changed", "--key "+newKey)
			mayfly(t, "", "audit", "verify", before, after, "--checkpoint", saved, "--key", newKey).
				exits(t, 0, "key changed")

			// Pruning the record of the old key does not lose that key.
			d.run(t, "audit", "prune", before).ok(t)
			d.run(t, "audit", "prune", after).ok(t)
			d.run(t, "audit", "verify", "--checkpoint", saved).exits(t, 0, "key changed", "agree with the saved")
		})
	}
}

func TestOnlyADeletedRootOfTheCAIsReplaced(t *testing.T) {
	t.Parallel()
	v := StartVault(t, false)
	d := initVault(t, v, nil).serve(t).apply(t, simplePolicy(t))
	root, _ := d.ownKeys(t)
	key, pins := d.ledgerKey(t), Read(t, string(d.home), "ca.json")
	d.server.Stop(syscall.SIGTERM)

	// The role may use the other mounts too, so only their contents tell that they are the wrong ones.
	policy := Read(t, d.dir, "vault-policy.hcl")
	v.Prepare(t, "other", policy)
	Check(t, v.Root.Sys().PutPolicy("mayfly", policy+strings.ReplaceAll(policy, `"mayfly`, `"other`)))
	d.edit(t, `mount: "mayfly"`, `mount: "other"`)
	d.offline(t, "serve", replaceKeys).exits(t, 1, "no key was replaced", "mount other")
	d.edit(t, `mount: "other"`, `mount: "mayfly"`)
	v.Seal(t)
	d.offline(t, "serve", replaceKeys).exits(t, 1, "Vault is sealed")
	v.Unseal(t)
	d.restartReplacingKeys(t)
	Equal(t, "the pins", Read(t, string(d.home), "ca.json"), pins)

	deleteVaultKey(t, v, root)
	d.run(t, "status").exits(t, 1, "does not have", replaceKeys)
	d.server.Stop(syscall.SIGTERM)
	d.offline(t, "serve").exits(t, 1, "does not have", replaceKeys)
	d.restartReplacingKeys(t)
	Contains(t, d.server.Output(), "replaced the CA's own root")
	d.run(t, "status").ok(t)
	Equal(t, "the ledger's key", d.ledgerKey(t), key)

	// A server that is still running needs no restart.
	for _, r := range d.records(t, "--outcome", "changed") {
		if r.Event == "root.compromise" {
			deleteVaultKey(t, v, r.Details["key_name"])
		}
	}
	d.run(t, "status").exits(t, 1, "does not have")
	d.run(t, "rotate", "--ca", "--compromised").ok(t)
	d.run(t, "status").ok(t)
}

func TestRecoverChangesNothingWhileAKeyIsMissing(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, simplePolicy(t))
	bot, _ := d.agent(t, "bot")
	root, ledger := d.ownKeys(t)
	d.server.Stop(syscall.SIGTERM)
	for _, name := range []string{root, ledger} {
		file := filepath.Join(d.dir, "keys", name+".pem")
		Check(t, os.Rename(file, file+".away"))
		refused := d.offline(t, "recover", "--yes")
		Check(t, os.Rename(file+".away", file))
		d.serve(t)
		bot.issue(t, "api")
		refused.exits(t, 1, "nothing was changed", "mayfly recover "+replaceKeys)
		d.server.Stop(syscall.SIGTERM)
	}
}

func TestWithVaultSealedTheLedgerIsExportedUpToItsLastCheckpoint(t *testing.T) {
	t.Parallel()
	v := StartVault(t, false)
	d := initVault(t, v, nil).serve(t).apply(t, simplePolicy(t))
	bot, _ := d.agent(t, "bot")
	saved := d.checkpoint(t)
	v.Seal(t)
	d.run(t, "audit", "verify", "--checkpoint", saved).exits(t, 0, "Verified the records 1 to")

	bot.issue(t, "api")
	const notice = "1 newer record(s)"
	file := filepath.Join(Dir(t), "export")
	d.run(t, "audit", "export", "--out", file).exits(t, 0, notice)
	d.run(t, "audit", "export", "--after", "3").exits(t, 0, "records 4 to", notice)
	d.run(t, "audit", "verify", "--checkpoint", saved).exits(t, 0, notice, "agree with the saved")
	mayfly(t, "", "audit", "verify", file, "--checkpoint", saved).exits(t, 0, notice)
	d.run(t, "audit", "checkpoint").exits(t, 1, "Vault is sealed")

	v.Unseal(t)
	whole := mayfly(t, "", "audit", "verify", file, d.exportTo(t), "--checkpoint", saved).ok(t)
	lacks(t, "the output", whole, "newer record")

	// A pruning just before an outage verifies, and a gap that no checkpoint accounts for does not.
	d.run(t, "audit", "prune", file).ok(t)
	v.Seal(t)
	bot.issue(t, "api")
	d.run(t, "audit", "verify", "--checkpoint", saved).exits(t, 0, notice)
	Must(d.database(t).ExecContext(t.Context(), "UPDATE head SET pruned = pruned + 1"))(t)
	d.run(t, "audit", "verify").exits(t, 1, "no checkpoint covers a pruning")
}

func TestABackupFromBeforeAKeyWasReplacedIsRecovered(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, simplePolicy(t))
	root, ledger := d.ownKeys(t)
	saved, restore := d.checkpoint(t), d.backUp(t, nil)
	for _, name := range []string{root, ledger} {
		Check(t, os.Remove(filepath.Join(d.dir, "keys", name+".pem")))
	}
	d.restartReplacingKeys(t)
	d.server.Stop(syscall.SIGTERM)
	restore()

	d.offline(t, "serve", replaceKeys).exits(t, 1, "STORE_BEHIND")
	d.offline(t, "recover", "--yes").exits(t, 1, "nothing was changed")
	d.offline(t, "recover", "--yes", replaceKeys).ok(t)
	d.serve(t).run(t, "audit", "verify", "--checkpoint", saved).exits(t, 0, "key changed")
}
