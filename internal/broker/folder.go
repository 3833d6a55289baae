package broker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/gofrs/flock"
)

const (
	lockFile = ".mayfly-broker"
	// maxSocketPath is that of macOS; Linux has 4 more.
	maxSocketPath = 103
)

// An Owner is who may use a broker beside the user that runs it. -1 is nobody.
type Owner struct{ UID, GID int }

// A folder holds sockets and files that only their owner can open. Each is made
// out of sight and then moved into place, so none is ever there with other rights.
type folder struct {
	root  *os.Root
	owner Owner
	lock  *flock.Flock
	made  map[string]bool
	isNew bool
}

// openFolder takes dir, or for "" a new one, for one broker alone.
func openFolder(dir string, owner Owner) (_ *folder, err error) {
	if dir == "" {
		dir = filepath.Join(os.TempDir(), "mayfly-"+strings.ToLower(rand.Text()[:10]))
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if strings.ContainsAny(dir, "\"'`\\$%:,#") || strings.ContainsFunc(dir, unicode.IsControl) {
		return nil, fmt.Errorf("ssh or psql would misread the path %q; give --dir one with no quotes and none of \\ $ %% : , #", dir)
	}
	entries, err := os.ReadDir(dir)
	f := &folder{owner: owner, made: map[string]bool{}, isNew: errors.Is(err, fs.ErrNotExist), lock: flock.New(filepath.Join(dir, lockFile))}
	if len(entries) > 0 && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == lockFile }) {
		return nil, fmt.Errorf("%s holds other files, which the broker's might replace; give --dir a new or empty folder", dir)
	}
	if info, err := os.Stat(dir); err == nil && (owner.UID >= 0 && info.Mode()&0o001 == 0 || owner.GID >= 0 && info.Mode()&0o011 == 0) {
		return nil, fmt.Errorf("the agent's user could not enter %s; `chmod 711` it, or give --dir a new folder", dir)
	}
	if f.isNew {
		err = errors.Join(os.MkdirAll(dir, 0o711), os.Chmod(dir, 0o711)) //nolint:gosec // Each thing in it has rights of its own.
	}
	if err != nil {
		return nil, err
	}
	if locked, err := f.lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("another broker uses %s; stop it, or give --dir another folder", dir)
	}
	if f.root, err = os.OpenRoot(dir); err == nil {
		_ = f.root.Remove(EnvFile) // That of a broker that crashed would say that this one is ready.
	}
	return f, err
}

func (f *folder) path(name string) string { return filepath.Join(f.root.Name(), name) }

// place has create make a thing at the name that it is given, then hands it over and moves it to name.
func (f *folder) place(name string, perm fs.FileMode, create func(hidden string) error) error {
	stage := "." + rand.Text()[:6]
	if err := f.root.Mkdir(stage, 0o700); err != nil {
		return err
	}
	defer func() { _ = f.root.RemoveAll(stage) }()
	if f.owner.GID >= 0 {
		perm |= perm >> 3
	}
	if dir := filepath.Dir(name); dir != "." {
		f.made[dir] = true
		if err := errors.Join(f.root.MkdirAll(dir, 0o711), f.root.Chmod(dir, 0o711)); err != nil {
			return err
		}
	}
	hidden := filepath.Join(stage, "x")
	if err := create(hidden); err != nil {
		return err
	}
	if err := errors.Join(f.root.Chmod(hidden, perm), f.root.Lchown(hidden, f.owner.UID, f.owner.GID)); err != nil {
		return fmt.Errorf("%w; only root can give the broker to another user, or to a group that it is not in", err)
	}
	f.made[name] = true
	return f.root.Rename(hidden, name)
}

// write needs no sync: nothing here is of use once the broker has gone.
func (f *folder) write(name, text string, perm fs.FileMode) error {
	return f.place(name, perm, func(hidden string) error { return f.root.WriteFile(hidden, []byte(text), 0o600) })
}

func (f *folder) listen(ctx context.Context, name string) (l net.Listener, err error) {
	if len(f.path(name)) > maxSocketPath {
		return nil, fmt.Errorf("%s is too long for a socket; give --dir a shorter path", f.path(name))
	}
	err = f.place(name, 0o600, func(hidden string) (err error) {
		l, err = new(net.ListenConfig).Listen(ctx, "unix", f.path(hidden))
		return err
	})
	if err != nil && l != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, err
}

// remove takes away all that was made here.
func (f *folder) remove() {
	for name := range f.made {
		_ = f.root.RemoveAll(name)
	}
	// What a broker that crashed has left is still known by the lock's file.
	if entries, _ := os.ReadDir(f.root.Name()); len(entries) == 1 {
		_ = f.root.Remove(lockFile)
	}
	_, _ = f.lock.Unlock(), f.root.Close()
	if f.isNew {
		_ = os.Remove(f.root.Name())
	}
}
