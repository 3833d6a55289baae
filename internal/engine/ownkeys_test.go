package engine_test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/hex"
	"os"
	"path/filepath"
	"testing"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/keys/filekeys"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// replacing returns the configuration of another server, which may replace lost keys.
func (f *fixture) replacing() engine.Config {
	folder := Must(filekeys.Open(filepath.Join(f.dir, "keys")))(f.t)
	return engine.Config{
		Shared: true, Store: f.inner, Keys: folder, Witnesses: folder,
		ParsePolicy: policyfile.Stored, Now: f.now, TrustDomain: "acme.example", Address: "127.0.0.1:7443",
		Operators: f.config.Operators, ReplaceUnsafeRoot: true,
	}
}

// deleteKeys deletes the key files that match a pattern.
func (f *fixture) deleteKeys(pattern string) {
	f.t.Helper()
	files := Must(filepath.Glob(filepath.Join(f.dir, "keys", pattern)))(f.t)
	if len(files) == 0 {
		f.t.Fatalf("no key file matches %s", pattern)
	}
	for _, file := range files {
		Check(f.t, os.Remove(file))
	}
}

// verifyLedger checks a CA's export against a saved checkpoint, and returns how often the key changed.
func (f *fixture) verifyLedger(c *engine.CA, saved string) int {
	t := f.t
	t.Helper()
	signer := *f
	signer.CA = c
	var export bytes.Buffer
	Check(t, c.Export(t.Context(), signer.admin(), &export, 0, 0))
	v := &ledger.Verifier{Saved: saved, Trusted: Must(ledger.ParseKey(c.LedgerKey()))(t)}
	Check(t, v.Read(&export))
	Check(t, v.Finish())
	Equal(t, "records left out", v.Omitted, 0)
	return len(v.KeyChanges)
}

func TestARunningReplicaTakesUpEachNewLedgerKey(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	saved := Must(f.Checkpoint(t.Context(), f.admin()))(t).Note
	secret := Must(f.inner.CheckpointKey(t.Context()))(t).Secret
	for changes := 1; changes <= 3; changes++ {
		f.deleteKeys("ledger-*")
		Check(t, f.try(f.agent("bot", 0), "api"))
		other := Must(engine.Open(t.Context(), f.replacing()))(t)
		Check(t, f.try(f.agent("bot", 0), "api"))
		Equal(t, "problems", len(f.CheckHealth(t.Context()).Problems), 0)
		Equal(t, "the key", f.LedgerKey(), other.LedgerKey())
		Equal(t, "key changes", f.verifyLedger(f.CA, saved), changes)
	}
	Equal(t, "the secret", hex.EncodeToString(Must(f.inner.CheckpointKey(t.Context()))(t).Secret),
		hex.EncodeToString(secret))
}

func TestAFailedCommitLeavesTheLedgersKeyReplaceable(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	saved := Must(f.Checkpoint(t.Context(), f.admin()))(t).Note
	changes := 0
	for commit := int64(1); commit <= 2; commit++ {
		for _, lose := range []bool{true, false} {
			f.deleteKeys("ledger-*")
			faulty := &faultyStore{Store: f.inner}
			faulty.failCommit(commit, lose)
			cfg := f.replacing()
			cfg.Store = faulty
			_, err := engine.Open(t.Context(), cfg)
			FailsWith(t, err, ca.StoreUnavailable)

			changes++
			Equal(t, "key changes", f.verifyLedger(Must(engine.Open(t.Context(), f.replacing()))(t), saved), changes)
		}
	}
}

func TestRecoverReplacesLostKeysOnlyWhenAskedTo(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	f.agent("bot", 0)
	saved := Must(f.Checkpoint(t.Context(), f.admin()))(t)
	f.deleteKeys("ledger-*")
	f.deleteKeys("ca-*")

	unasked := f.replacing()
	unasked.ReplaceUnsafeRoot = false
	_, err := engine.Recover(t.Context(), unasked, false)
	FailsWith(t, err, ca.KeysUnavailable, "nothing was changed")
	elsewhere := f.replacing()
	empty := Must(filekeys.Open(filepath.Join(Dir(t), "keys")))(t)
	elsewhere.Keys, elsewhere.Witnesses = empty, empty
	_, err = engine.Recover(t.Context(), elsewhere, false)
	FailsWith(t, err, ca.KeysUnavailable, "no key was replaced")
	Equal(t, "records", Must(f.inner.Head(t.Context()))(t).Seq, saved.Size)

	// Without the stored checkpoint, the destinations' roots show that this is the right folder.
	f.deleteKeys("checkpoint.json")
	Equal(t, "sessions ended", Must(engine.Recover(t.Context(), f.replacing(), false))(t).SessionsEnded, 1)
	Equal(t, "key changes", f.verifyLedger(Must(engine.Open(t.Context(), unasked))(t), saved.Note), 1)
}

func TestAKeyChangeThatIsOnlyInTheDatabaseIsRefused(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	Check(t, f.Close(t.Context()))
	last := Must(f.Checkpoint(t.Context(), f.admin()))(t)
	stored := Must(f.inner.CheckpointKey(t.Context()))(t)
	original := f.LedgerKey()
	f.agent("bot", 0)

	private := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	forged := &engine.CheckpointKey{
		Key: pki.Key{Name: "ledger-forged", Version: 1, Public: private.Public()}, Secret: stored.Secret,
		Retired: []engine.RetiredLedgerKey{{Name: stored.Key.Name, Public: stored.Key.Public, LastSize: last.Size}},
	}
	key := Must(ledger.NewKey("mayfly/ledger-forged", private.Public().(ed25519.PublicKey)))(t)
	next := Must(ledger.Extend(f.inner.Tree(t.Context()), Must(f.inner.Head(t.Context()))(t).Seq))(t)
	sign := func(message []byte) ([]byte, error) { return ed25519.Sign(private, message), nil }
	signed := Must(key.Sign(next, sign))(t)
	Check(t, f.inner.Update(t.Context(), func(tx engine.Tx) error {
		if err := tx.PutCheckpointKey(t.Context(), forged); err != nil {
			return err
		}
		return tx.PutCheckpoint(t.Context(), signed)
	}))

	_, err := f.Checkpoint(t.Context(), f.admin())
	FailsWith(t, err, ca.LedgerBroken, "a key that its holder does not have")
	Equal(t, "the key", f.LedgerKey(), original)
	_, err = engine.Open(t.Context(), f.replacing())
	FailsWith(t, err, ca.StoreBehind, "another ledger's")
}
