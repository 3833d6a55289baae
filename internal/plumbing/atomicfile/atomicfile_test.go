package atomicfile_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/internal/plumbing/atomicfile"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func pair(content string) []atomicfile.File {
	return []atomicfile.File{
		{Name: "cert", Data: []byte(content), Perm: 0o644},
		{Name: "key", Data: []byte(content), Perm: 0o600},
	}
}

func TestWriteSetsTheModeAndCreateReplacesNothing(t *testing.T) {
	path := filepath.Join(Dir(t), "file")
	Check(t, atomicfile.Create(path, []byte("one"), 0o644))
	if err := atomicfile.Create(path, []byte("two"), 0o644); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a second Create returned %v, want fs.ErrExist", err)
	}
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
			before := Read(t, dir, order[0])
			between := Read(t, dir, order[1])
			after := Read(t, dir, order[0])
			if before == after && between != before {
				t.Fatalf("%s %s was read beside %s %s", order[0], before, order[1], between)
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
	if _, err := os.Lstat(filepath.Join(dir, "key")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Lstat of an old key beside a new certificate returned %v, want fs.ErrNotExist", err)
	}
	Equal(t, "the other set", Read(t, dir, "id"), "another set")
}

// `cp -rL` turns the links into files, and the hidden link into a folder.
func TestASetCanReplaceACopyOfItself(t *testing.T) {
	original, dir := Dir(t), filepath.Join(Dir(t), "copy")
	Must(atomicfile.WriteSet(original, "s", pair("old")...))(t)
	Must(Run(Command("cp", "-RL", original, dir)))(t)
	Must(atomicfile.WriteSet(dir, "s", pair("new")...))(t)
	Equal(t, "the pair", Read(t, dir, "cert")+" "+Read(t, dir, "key"), "new new")
}

// snapshot describes everything under dir: names, modes, contents and the targets of links.
func snapshot(t *testing.T, dir string) string {
	t.Helper()
	var text strings.Builder
	Check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		Check(t, err)
		target, _ := os.Readlink(path)
		content, _ := os.ReadFile(path)
		fmt.Fprintln(&text, path, Must(entry.Info())(t).Mode(), target, string(content))
		return nil
	}))
	return text.String()
}

func TestAWriteThatFailsAtAnyStepChangesNothing(t *testing.T) {
	for name, prepare := range map[string]func(t *testing.T, dir string){
		"an empty folder": func(*testing.T, string) {},
		"an earlier set":  func(t *testing.T, dir string) { Must(atomicfile.WriteSet(dir, "s", pair("old")...))(t) },
		"a smaller set":   func(t *testing.T, dir string) { Must(atomicfile.WriteSet(dir, "s", pair("old")[0]))(t) },
		"the user's own files": func(t *testing.T, dir string) {
			Write(t, dir, "cert", "own")
			Check(t, os.Symlink(Write(t, Dir(t), "key", "own"), filepath.Join(dir, "key")))
			Check(t, os.Mkdir(filepath.Join(dir, ".s"), 0o700))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := Dir(t)
			prepare(t, dir)
			before := snapshot(t, dir)
			for try := 0; ; try++ {
				step, applied := try/2, try%2 == 1
				err := atomicfile.WriteSetFailing(dir, "s", step, applied, pair("new")...)
				if err == nil {
					if step < 6 {
						t.Errorf("only %d steps were made to fail, want at least 6", step)
					}
					break
				}
				Equal(t, "the error", err.Error(), atomicfile.ErrInjected.Error())
				what := fmt.Sprintf("the folder after step %d failed (applied: %t)", step, applied)
				Equal(t, what, snapshot(t, dir), before)
			}
			Equal(t, "the pair", Read(t, dir, "cert")+" "+Read(t, dir, "key"), "new new")
		})
	}
}
