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
	// dirPerm lets everyone enter a folder, because each socket and file in it has permissions of its own.
	dirPerm = 0o711
	// maxSocketPath is the limit on macOS. Linux allows 4 bytes more.
	maxSocketPath = 103
)

// An Owner is a user and a group that may use a broker, besides the user that runs it. An id of -1 means nobody.
type Owner struct{ UID, GID int }

// canEnter reports whether the owner could enter a folder that belongs to the broker's user and has this mode.
func (o Owner) canEnter(mode fs.FileMode) bool {
	userCan := o.UID < 0 || mode&0o001 != 0
	groupCan := o.GID < 0 || mode&0o011 != 0
	return userCan && groupCan
}

// A folder holds sockets and files that only their owner can open. Each is created in a private
// subfolder and then moved into place, so none is ever reachable with other permissions.
type folder struct {
	root    *os.Root
	owner   Owner
	lock    *flock.Flock
	created map[string]bool // the names that remove must delete
	isNew   bool            // The broker created the folder itself.
}

// openFolder locks dir, or for "" a new temporary folder, for one broker alone.
func openFolder(dir string, owner Owner) (*folder, error) {
	if dir == "" {
		dir = filepath.Join(os.TempDir(), "mayfly-"+strings.ToLower(rand.Text()[:10]))
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	isNew, err := prepareDir(dir, owner)
	if err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, lockFile))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, err
	}
	if !locked {
		return nil, fmt.Errorf("another broker uses %s; stop it, or give --dir another folder", dir)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	_ = root.Remove(EnvFile) // If a broker crashed here, its file would say that this broker is ready.
	return &folder{root: root, owner: owner, lock: lock, created: map[string]bool{}, isNew: isNew}, nil
}

// prepareDir checks that a broker can use dir, and creates dir if it does not exist.
func prepareDir(dir string, owner Owner) (isNew bool, _ error) {
	if strings.ContainsAny(dir, "\"'`\\$%:,#") || strings.ContainsFunc(dir, unicode.IsControl) {
		return false, fmt.Errorf("ssh or psql would misread the path %q; "+
			"give --dir one with no quotes and none of \\ $ %% : , #", dir)
	}
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(dir, dirPerm); err != nil {
			return false, err
		}
		return true, os.Chmod(dir, dirPerm) // The umask may have removed some permissions.
	}
	hasLockFile := slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == lockFile })
	if len(entries) > 0 && !hasLockFile {
		return false, fmt.Errorf("%s holds other files, which the broker's might replace; "+
			"give --dir a new or empty folder", dir)
	}
	if info, err := os.Stat(dir); err == nil && !owner.canEnter(info.Mode()) {
		return false, fmt.Errorf("the agent's user could not enter %s; `chmod 711` it, or give --dir a new folder", dir)
	}
	return false, err
}

func (f *folder) path(name string) string { return filepath.Join(f.root.Name(), name) }

// place has create make a socket or a file under a private name. It then sets the permissions and the owner,
// and moves the result to name.
func (f *folder) place(name string, perm fs.FileMode, create func(hidden string) error) error {
	stage := "." + rand.Text()[:6]
	if err := f.root.Mkdir(stage, 0o700); err != nil {
		return err
	}
	defer func() { _ = f.root.RemoveAll(stage) }()
	if f.owner.GID >= 0 {
		perm |= perm >> 3 // The group gets the same permissions as the user.
	}
	if dir := filepath.Dir(name); dir != "." {
		f.created[dir] = true
		if err := f.root.MkdirAll(dir, dirPerm); err != nil {
			return err
		}
		if err := f.root.Chmod(dir, dirPerm); err != nil {
			return err
		}
	}
	hidden := filepath.Join(stage, "x")
	if err := create(hidden); err != nil {
		return err
	}
	if err := f.root.Chmod(hidden, perm); err != nil {
		return err
	}
	if err := f.root.Lchown(hidden, f.owner.UID, f.owner.GID); err != nil {
		return fmt.Errorf("%w; only root can give the broker to another user, or to a group that it is not in", err)
	}
	f.created[name] = true
	return f.root.Rename(hidden, name)
}

// write does not sync, because no file here is of use once the broker has gone.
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

// remove deletes all that this broker created in the folder.
func (f *folder) remove() {
	for name := range f.created {
		_ = f.root.RemoveAll(name)
	}
	// If files of a crashed broker remain, the lock file stays too, so that the next broker accepts the folder.
	if entries, _ := os.ReadDir(f.root.Name()); len(entries) == 1 {
		_ = f.root.Remove(lockFile)
	}
	_ = f.lock.Unlock()
	_ = f.root.Close()
	if f.isNew {
		_ = os.Remove(f.root.Name())
	}
}
