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

// member returns the set's current file of that name. The error is [fs.ErrNotExist] if there is none,
// and also a [resetError] if there is one whose access cannot be taken over.
// In a shared folder another user could make links that look like a set's, to choose the new key's mode.
// So a link counts only if it belongs to root, to this user or to the folder's owner.
func (w *setWriter) member(name string) (fs.FileInfo, error) {
	folder, err := w.root.Stat(".")
	if err != nil {
		return nil, err
	}
	if !InSet(filepath.Join(w.root.Name(), name), w.set) {
		return nil, fs.ErrNotExist
	}
	for _, link := range []string{name, "." + w.set} {
		info, err := w.root.Lstat(link)
		if err != nil {
			return nil, err
		}
		if owner := ids(info).Uid; owner != 0 && int(owner) != os.Geteuid() && owner != ids(folder).Uid {
			return nil, resetError(fmt.Sprintf("the link %s belongs to user %d, who does not own the folder; "+
				"set them again, and from now on run as that user, or first run `chown %[2]d %s`",
				link, owner, w.root.Name()))
		}
	}
	info, err := w.root.Stat(name)
	if errors.Is(err, fs.ErrPermission) {
		return nil, resetError("another user wrote it, in a hidden folder that is closed to this one; set them again")
	}
	return info, err
}

// A resetError says why a member's access is not taken over, and what to do.
type resetError string

func (e resetError) Error() string { return string(e) }
func (resetError) Unwrap() error   { return fs.ErrNotExist }

func (w *setWriter) whyReset(name string) string {
	_, err := w.member(name)
	why, _ := errors.AsType[resetError](err)
	return string(why)
}

func ids(info fs.FileInfo) *syscall.Stat_t {
	return info.Sys().(*syscall.Stat_t) //nolint:forcetypeassert // Package os returns no other type on Unix.
}
