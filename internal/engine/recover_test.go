package engine_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// backUp copies the database and the key folder. Each call of restore opens a new copy of that backup, and recovers it.
func (f *fixture) backUp() (restore func() (*fixture, *engine.Recovery)) {
	t := f.t
	saved := Dir(f.t)
	copyAll := func(fromKeys, fromDB, to string) {
		Check(t, os.CopyFS(filepath.Join(to, "keys"), os.DirFS(fromKeys)))
		Check(t, os.Chmod(filepath.Join(to, "keys"), 0o700))
		for _, suffix := range []string{"", "-wal"} {
			Write(t, to, "db"+suffix, Read(t, fromDB+suffix))
		}
	}
	copyAll(filepath.Join(f.dir, "keys"), f.location, saved)
	return func() (*fixture, *engine.Recovery) {
		restored := *f
		restored.dir = Dir(t)
		restored.inner = nil
		restored.location = filepath.Join(restored.dir, "db")
		copyAll(filepath.Join(saved, "keys"), filepath.Join(saved, "db"), restored.dir)
		opened := restored.replica()
		recovery := Must(engine.Recover(t.Context(), opened.config, false))(t)
		return opened.replica(), recovery
	}
}

func TestEachRecoveryFromOneSnapshotRevokesAllThatCameBefore(t *testing.T) {
	t.Parallel()
	f := openFixture(t, filepath.Join(Dir(t), "db"), newKey(t), basePolicy) // Only SQLite is in a folder.
	f, _ = f.backUp()()
	restore := f.backUp()
	earlier := map[string][]string{}
	for range 3 {
		f.advance(time.Second)
		recovered, _ := restore()
		// The backup's policy may have been replaced since, and nothing can tell.
		FailsWith(t, second(recovered.start(f.operator, "bot", nil, 0)), ca.NoPolicy)
		Check(t, recovered.apply(basePolicy))
		for _, destination := range []string{"api", "host"} {
			for _, serial := range earlier[destination] {
				recovered.mustBeRevoked(destination, serial)
			}
			bot := recovered.agent("bot", 0)
			serial := Must(recovered.issue(bot, engine.Request{Destination: destination}))(t).Serial
			Equal(t, serial+" is revoked", recovered.revoked(destination).Has(serial), false)
			earlier[destination] = append(earlier[destination], serial)
		}
	}
}
