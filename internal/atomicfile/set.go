package atomicfile

import (
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// A set's files live in a hidden folder per version. Their names in the
// visible folder are links through currentLink, so one rename changes them all.
const (
	currentLink   = ".current"
	versionPrefix = ".version-"
	// A replaced version stays this long, for a reader that is just opening it.
	linger = 10 * time.Second
)

// A File is one member of a set.
type File struct {
	Name string
	Data []byte
	Perm fs.FileMode
}

// WriteSet makes files appear in dir together, in place of the set before.
// A file of the same name that WriteSet did not write is renamed, never lost;
// the new names of such files are returned.
func WriteSet(dir string, files ...File) (movedAside []string, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	version := filepath.Join(dir, versionPrefix+rand.Text())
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
		if isMember(dir, f.Name) {
			continue
		}
		path := filepath.Join(dir, f.Name)
		if _, err := os.Lstat(path); err == nil {
			aside := path + ".old-" + strings.ToLower(rand.Text()[:6])
			if err := os.Rename(path, aside); err != nil {
				return movedAside, err
			}
			movedAside = append(movedAside, aside)
		}
		if err := link(filepath.Join(currentLink, f.Name), path); err != nil {
			return movedAside, err
		}
	}
	if err := link(filepath.Base(version), filepath.Join(dir, currentLink)); err != nil {
		return movedAside, err
	}
	tidy(dir)
	return movedAside, nil
}

func isMember(dir, name string) bool {
	target, err := os.Readlink(filepath.Join(dir, name))
	return err == nil && target == filepath.Join(currentLink, name)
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
func tidy(dir string) {
	entries, _ := os.ReadDir(dir)
	current, _ := os.Readlink(filepath.Join(dir, currentLink))
	for _, e := range entries {
		path := filepath.Join(dir, e.Name())
		info, err := os.Stat(path)
		switch {
		case err != nil && isMember(dir, e.Name()):
			_ = os.Remove(path)
		case err == nil && strings.HasPrefix(e.Name(), versionPrefix) && e.Name() != current && time.Since(info.ModTime()) > linger:
			_ = os.RemoveAll(path)
		}
	}
}
