//go:build unix

package atomicfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// openUp makes a folder readable to all, and its entries durable.
func openUp(folder *os.File) error { return errors.Join(folder.Chmod(0o755), folder.Sync()) }

// setAccess gives f the access of the set's member of that name or, if there is no such member, the mode perm.
func (w *setWriter) setAccess(f *os.File, name string, perm fs.FileMode) error {
	old, err := w.member(name)
	if errors.Is(err, fs.ErrNotExist) {
		return f.Chmod(perm)
	} else if err != nil {
		return err
	}
	path := filepath.Join(w.root.Name(), name)
	if err := copyACL(f, path); err != nil {
		return fmt.Errorf("cannot keep the ACL of %s: %w", path, err)
	}
	mode := old.Mode().Perm()
	if err := f.Chmod(mode); err != nil {
		return err
	}
	created, err := f.Stat()
	if err != nil {
		return err
	}

	// An owner or a group that cannot be kept is an error only if that changes who can read the file.
	have, want := ids(created), ids(old)
	if have.Gid != want.Gid {
		groupMatters := mode>>3&0o7 != mode&0o7
		if err := f.Chown(-1, int(want.Gid)); err != nil && groupMatters {
			return fmt.Errorf("cannot keep group %d of %s: %w; run as a member of that group, "+
				"or give the folder that group and `chmod g+s`", want.Gid, path, errors.Unwrap(err))
		}
	}
	if have.Uid != want.Uid {
		ownerMatters := want.Uid != 0 && mode&0o004 == 0
		if err := f.Chown(int(want.Uid), -1); err != nil && ownerMatters {
			return fmt.Errorf("cannot keep owner %d of %s: %w; run as that user, "+
				"or remove the file and give access through a group", want.Uid, path, errors.Unwrap(err))
		}
	}
	return nil
}

// member returns the set's current file of that name, or [fs.ErrNotExist].
// In a shared folder another user could make links that look like a set's, to choose the new key's mode.
// So a link counts only if it belongs to root, to this user or to the folder's owner.
func (w *setWriter) member(name string) (fs.FileInfo, error) {
	folder, err := w.root.Stat(".")
	if err != nil {
		return nil, err
	}
	for _, link := range []string{name, "." + w.set} {
		info, err := w.root.Lstat(link)
		if err != nil {
			return nil, err
		}
		if owner := ids(info).Uid; owner != 0 && int(owner) != os.Geteuid() && owner != ids(folder).Uid {
			return nil, fs.ErrNotExist
		}
	}
	if !InSet(filepath.Join(w.root.Name(), name), w.set) {
		return nil, fs.ErrNotExist
	}
	info, err := w.root.Stat(name)
	if errors.Is(err, fs.ErrPermission) {
		return nil, fs.ErrNotExist // Another user wrote the set, in a folder that is closed to everyone else.
	}
	return info, err
}

func ids(info fs.FileInfo) *syscall.Stat_t {
	return info.Sys().(*syscall.Stat_t) //nolint:forcetypeassert // Package os returns no other type on Unix.
}
