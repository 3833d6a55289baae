package store

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// freeSpace returns how many bytes an ordinary user can still write to the file system of dir.
func freeSpace(dir string) (int64, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return 0, err
	}
	if fs.Blocks == 0 {
		return 0, errors.New("the file system does not report its size")
	}
	return int64(fs.Bavail) * int64(fs.Frsize), nil //nolint:gosec,unconvert // The types differ between processors.
}

// allocate makes the file system set blocks aside for a part of f.
func allocate(f *os.File, offset, length int64) error {
	err := unix.Fallocate(int(f.Fd()), 0, offset, length)
	if errors.Is(err, unix.EINTR) {
		return allocate(f, offset, length)
	}
	if errors.Is(err, errors.ErrUnsupported) {
		return writeZeros(f, offset, length)
	}
	return err
}
