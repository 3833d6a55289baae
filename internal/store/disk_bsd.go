//go:build darwin || freebsd

package store

import (
	"os"

	"golang.org/x/sys/unix"
)

func freeSpace(dir string) (int64, error) {
	var fs unix.Statfs_t
	err := unix.Statfs(dir, &fs)
	return int64(fs.Bavail) * int64(fs.Bsize), err
}

func allocate(f *os.File, offset, length int64) error { return writeZeros(f, offset, length) }
