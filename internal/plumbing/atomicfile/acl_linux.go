package atomicfile

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const (
	aclAttribute     = "system.posix_acl_access"
	maxAttributeSize = 64 << 10
)

// copyACL gives f the ACL of the file at path. If that file has none, f loses any that it inherited from its folder.
func copyACL(f *os.File, path string) error {
	acl := make([]byte, maxAttributeSize)
	size, err := unix.Getxattr(path, aclAttribute, acl)
	if err == nil {
		return unix.Fsetxattr(int(f.Fd()), aclAttribute, acl[:size], 0)
	}
	if errors.Is(err, unix.ENODATA) {
		err = unix.Fremovexattr(int(f.Fd()), aclAttribute)
	}
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ENOTSUP) {
		return nil
	}
	return err
}
