package atomicfile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// linger is the age below which an old version of a set is not removed, because another writer may be about to link
// it, or a reader may be opening it. An older version is removed as soon as it is replaced.
const linger = 10 * time.Second

// A File is one member of a set.
type File struct {
	Name string
	Data []byte
	Perm fs.FileMode // This is used only if the set has no file of this name yet.
}

// WriteSet makes files appear in dir together, in place of those that the named
// set had. They live in a hidden folder per version, ".SET-RANDOM", and their
// names in dir are links through ".SET", so one rename changes them all.
// If WriteSet fails, the files in dir are as they were.
//
// Each file keeps the owner, group, mode and, on Linux, the ACL of the member that it replaces.
//
// A file of the same name that WriteSet did not write is renamed, never lost;
// the new names of such files are returned.
func WriteSet(dir, set string, files ...File) (movedAside []string, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	w, err := openSet(dir, set)
	if err != nil {
		return nil, err
	}
	defer w.root.Close()
	if err := runSteps(w.plan(files)); err != nil {
		return nil, err
	}
	removeStale(w.root, set)
	return w.movedAside, nil
}

// A setWriter writes one version of a set.
type setWriter struct {
	// root keeps every change inside the folder, whose owner may be another user and could replace a link in it.
	root       *os.Root
	set        string
	version    string // This is the name of the new hidden folder.
	movedAside []string
}

func openSet(dir, set string) (*setWriter, error) {
	root, err := os.OpenRoot(dir)
	return &setWriter{root: root, set: set, version: "." + set + "-" + rand.Text()}, err
}

// A step is one change to the folder. Its undo, if it has one, must be harmless when the change was not made.
type step struct {
	do, undo func() error
}

// runSteps runs the steps in order. If one fails, it undoes that step and the earlier ones.
func runSteps(steps []step) error {
	for i, s := range steps {
		err := s.do()
		if err == nil {
			continue
		}
		for _, done := range slices.Backward(steps[:i+1]) {
			if done.undo == nil {
				continue
			}
			// Stop here, because the earlier steps made what this one still points at.
			if undoErr := done.undo(); undoErr != nil {
				return fmt.Errorf("%w, and the earlier files could not be put back: %w", err, undoErr)
			}
		}
		return err
	}
	return nil
}

// plan returns the steps of a write. A crash before the switch leaves the old set and an unused hidden folder.
func (w *setWriter) plan(files []File) []step {
	steps := []step{{
		do:   func() error { return w.root.Mkdir(w.version, 0o700) },
		undo: func() error { return w.root.RemoveAll(w.version) },
	}}
	for _, f := range files {
		steps = append(steps, step{do: func() error { return w.writeMember(f) }})
	}
	steps = append(steps, step{do: w.openUpVersion})
	for _, f := range files {
		if !InSet(filepath.Join(w.root.Name(), f.Name), w.set) {
			steps = append(steps, w.moveAside(f.Name), w.link(f.Name, filepath.Join("."+w.set, f.Name)))
		}
	}
	// A copy that followed links has a folder where the hidden link was.
	if _, err := w.root.Readlink("." + w.set); err != nil {
		steps = append(steps, w.moveAside("."+w.set))
	}
	return append(steps,
		w.link("."+w.set, w.version),
		step{do: func() error { return syncDir(w.root.Name()) }},
	)
}

func (w *setWriter) writeMember(member File) error {
	f, err := w.root.OpenFile(filepath.Join(w.version, member.Name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(member.Data)
	if err == nil {
		err = w.setAccess(f, member.Name, member.Perm)
	}
	if err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// openUpVersion lets everyone into the hidden folder, whatever the umask. Each file's own mode guards it.
func (w *setWriter) openUpVersion() error {
	folder, err := w.root.Open(w.version)
	if err != nil {
		return err
	}
	return errors.Join(openUp(folder), folder.Close())
}

// moveAside renames what is at name, unless that is nothing or a link that another writer of the set has just made.
func (w *setWriter) moveAside(name string) step {
	aside := name + ".old-" + strings.ToLower(rand.Text()[:6])
	return step{
		do: func() error {
			target, _ := w.root.Readlink(name)
			if strings.HasPrefix(target, "."+w.set+"-") || target == filepath.Join("."+w.set, name) {
				return nil
			}
			err := w.root.Rename(name, aside)
			if err == nil {
				w.movedAside = append(w.movedAside, filepath.Join(w.root.Name(), aside))
			}
			return ignoreMissing(err)
		},
		undo: func() error { return ignoreMissing(w.root.Rename(aside, name)) },
	}
}

// link points name at target, whatever it pointed at before.
func (w *setWriter) link(name, target string) step {
	var before string
	point := func(target string) error {
		tmp := ".tmp-" + rand.Text()
		if err := w.root.Symlink(target, tmp); err != nil {
			return err
		}
		defer func() { _ = w.root.Remove(tmp) }()
		return w.root.Rename(tmp, name)
	}
	return step{
		do: func() error {
			before, _ = w.root.Readlink(name)
			return point(target)
		},
		undo: func() error {
			if now, _ := w.root.Readlink(name); now != target {
				return nil
			}
			if before == "" {
				return w.root.Remove(name)
			}
			return point(before)
		},
	}
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// InSet reports whether [WriteSet] wrote the file at path, for that set.
func InSet(path, set string) bool {
	target, err := os.Readlink(path)
	return err == nil && target == filepath.Join("."+set, filepath.Base(path))
}

// CanKeepAccess fails if [WriteSet] could not give new files the access that the set's files have.
// It leaves no file behind.
func CanKeepAccess(dir, set string) error {
	w, err := openSet(dir, set)
	if err != nil {
		return ignoreMissing(err)
	}
	defer w.root.Close()
	members, _ := fs.ReadDir(w.root.FS(), "."+set) // A set that was never written has none.
	for _, member := range members {
		tmp := ".tmp-" + rand.Text()
		f, err := w.root.OpenFile(tmp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		if err := errors.Join(w.setAccess(f, member.Name(), 0o600), f.Close(), w.root.Remove(tmp)); err != nil {
			return err
		}
	}
	return nil
}

// AccessWarnings returns a sentence for each private file to which [WriteSet] would not give the access that it has.
func AccessWarnings(dir, set string, files ...File) (warnings []string) {
	w, err := openSet(dir, set)
	if err != nil {
		return nil // Either there are no files yet, or WriteSet will fail.
	}
	defer w.root.Close()
	for _, f := range files {
		if why := w.whyReset(f.Name); why != "" && f.Perm&0o004 == 0 {
			warnings = append(warnings, fmt.Sprintf("%s did not keep its owner, group and mode, so only this user "+
				"can read it. The cause is that %s.", filepath.Join(dir, f.Name), why))
		}
	}
	return warnings
}

// removeStale removes old versions, and names that the current set no longer has.
// What it fails to remove, the next write will.
func removeStale(root *os.Root, set string) {
	entries, _ := fs.ReadDir(root.FS(), ".")
	current, _ := root.Readlink("." + set)
	for _, e := range entries {
		name := e.Name()
		isOldVersion := strings.HasPrefix(name, "."+set+"-") && len(name) == len(current) && name != current
		info, err := root.Stat(name)
		switch {
		case errors.Is(err, fs.ErrNotExist) && InSet(filepath.Join(root.Name(), name), set):
			_ = root.Remove(name)
		case err == nil && isOldVersion && time.Since(info.ModTime()) > linger:
			_ = root.RemoveAll(name)
		}
	}
}
