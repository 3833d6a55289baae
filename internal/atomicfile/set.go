package atomicfile

import (
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// No version of a set is removed within this long of being written: another writer
// may be about to link it, or a reader be opening it. An older one goes as soon as
// it is replaced.
const linger = 10 * time.Second

// A File is one member of a set.
type File struct {
	Name string
	Data []byte
	Perm fs.FileMode
}

// WriteSet makes files appear in dir together, in place of those that the named
// set had. They live in a hidden folder per version, ".SET-RANDOM", and their
// names in dir are links through ".SET", so one rename changes them all.
//
// A file of the same name that WriteSet did not write is renamed, never lost;
// the new names of such files are returned.
func WriteSet(dir, set string, files ...File) (movedAside []string, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	version := filepath.Join(dir, "."+set+"-"+rand.Text())
	if err := os.Mkdir(version, 0o755); err != nil { //nolint:gosec // Each file's own mode guards it.
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = os.RemoveAll(version)
		}
	}()
	for _, f := range files {
		if err := Write(filepath.Join(version, f.Name), f.Data, f.Perm); err != nil {
			return nil, err
		}
	}
	for _, f := range files {
		path := filepath.Join(dir, f.Name)
		if InSet(path, set) {
			continue
		}
		if _, err := os.Lstat(path); err == nil {
			aside := path + ".old-" + strings.ToLower(rand.Text()[:6])
			if err := os.Rename(path, aside); err != nil {
				return movedAside, err
			}
			movedAside = append(movedAside, aside)
		}
		if err := link(filepath.Join("."+set, f.Name), path); err != nil {
			return movedAside, err
		}
	}
	if err := link(filepath.Base(version), filepath.Join(dir, "."+set)); err != nil {
		return movedAside, err
	}
	tidy(dir, set)
	return movedAside, nil
}

// InSet reports whether [WriteSet] wrote the file at path, for that set.
func InSet(path, set string) bool {
	target, err := os.Readlink(path)
	return err == nil && target == filepath.Join("."+set, filepath.Base(path))
}

// link points path at target, whatever it pointed at before.
func link(target, path string) error {
	tmp := filepath.Join(filepath.Dir(path), ".tmp-"+rand.Text())
	if err := os.Symlink(target, tmp); err != nil {
		return err
	}
	defer os.Remove(tmp)
	return os.Rename(tmp, path)
}

// tidy removes old versions, and names that the current set no longer has.
// What it fails to remove, the next write will.
func tidy(dir, set string) {
	entries, _ := os.ReadDir(dir)
	current, _ := os.Readlink(filepath.Join(dir, "."+set))
	for _, e := range entries {
		path := filepath.Join(dir, e.Name())
		info, err := os.Stat(path)
		switch {
		case err != nil && InSet(path, set):
			_ = os.Remove(path)
		case err == nil && strings.HasPrefix(e.Name(), "."+set+"-") && len(e.Name()) == len(current) && e.Name() != current && time.Since(info.ModTime()) > linger:
			_ = os.RemoveAll(path)
		}
	}
}
