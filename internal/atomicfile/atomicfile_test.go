package atomicfile_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/internal/atomicfile"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func pair(content string) []atomicfile.File {
	return []atomicfile.File{{Name: "cert", Data: []byte(content), Perm: 0o644}, {Name: "key", Data: []byte(content), Perm: 0o600}}
}

func TestWriteSetsTheModeAndCreateReplacesNothing(t *testing.T) {
	path := filepath.Join(Dir(t), "file")
	Check(t, atomicfile.Create(path, []byte("one"), 0o644))
	Equal(t, "a second Create", errors.Is(atomicfile.Create(path, []byte("two"), 0o644), fs.ErrExist), true)
	Equal(t, "content", Read(t, path), "one")
	Check(t, atomicfile.Write(path, []byte("three"), 0o600))
	Equal(t, "mode", Must(os.Stat(path))(t).Mode(), 0o600)
	Equal(t, "files", len(Must(os.ReadDir(filepath.Dir(path)))(t)), 1)
}

func TestASetChangesAtOneInstant(t *testing.T) {
	dir := Dir(t)
	Must(atomicfile.WriteSet(dir, "s", pair("0")...))(t)
	done := make(chan error, 1)
	go func() {
		var err error
		for i := 1; i < 200 && err == nil; i++ {
			_, err = atomicfile.WriteSet(dir, "s", pair(strconv.Itoa(i))...)
		}
		done <- err
	}()
	for len(done) == 0 {
		for _, order := range [][2]string{{"cert", "key"}, {"key", "cert"}} {
			if before, between, after := Read(t, dir, order[0]), Read(t, dir, order[1]), Read(t, dir, order[0]); before == after && between != before {
				t.Fatalf("%s %s stood beside %s %s", order[0], before, order[1], between)
			}
		}
	}
	Check(t, <-done)

	// Old keys do not pile up.
	for _, version := range Must(filepath.Glob(filepath.Join(dir, ".s-*")))(t) {
		Check(t, os.Chtimes(version, time.Time{}, time.Now().Add(-time.Minute)))
	}
	Must(atomicfile.WriteSet(dir, "s", pair("last")...))(t)
	Equal(t, "versions", len(Must(filepath.Glob(filepath.Join(dir, ".s-*")))(t)), 1)
}

func TestASetLosesNoOtherFile(t *testing.T) {
	dir := Dir(t)
	Write(t, dir, "key", "the user's own")
	Must(atomicfile.WriteSet(dir, "other", atomicfile.File{Name: "id", Data: []byte("another set"), Perm: 0o600}))(t)
	aside := Must(atomicfile.WriteSet(dir, "s", pair("new")...))(t)
	Equal(t, "what was in the way", Read(t, aside[0]), "the user's own")

	Must(atomicfile.WriteSet(dir, "s", pair("newer")[0]))(t)
	_, err := os.Lstat(filepath.Join(dir, "key"))
	Equal(t, "an old key is gone from beside a new certificate", errors.Is(err, fs.ErrNotExist), true)
	Equal(t, "the other set", Read(t, dir, "id"), "another set")
}
