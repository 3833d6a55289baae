// Package atomicfile writes files so that a reader, or a crash, finds either
// the old content or the new, and never a part. [Write] does that for one file,
// and [WriteSet] for several files that must change together, such as a key and its certificate.
package atomicfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// Write replaces path durably. The file gets the mode perm, whatever mode it had before.
func Write(path string, data []byte, perm fs.FileMode) error {
	return write(path, perm, content(data), os.Rename)
}

// Create is Write for a file that must not exist yet; if it does, the error is
// [fs.ErrExist].
func Create(path string, data []byte, perm fs.FileMode) error {
	return CreateFrom(path, perm, content(data))
}

// CreateFrom is Create for what fill writes.
func CreateFrom(path string, perm fs.FileMode, fill func(io.Writer) error) error {
	return write(path, perm, fill, os.Link)
}

func content(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
}

// Writable fails unless files could be made in dir, which need not exist yet. It leaves no file behind.
func Writable(dir string) error {
	f, err := os.CreateTemp(dir, ".tmp-*")
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		return Writable(parent)
	} else if err != nil {
		return err
	}
	return errors.Join(f.Close(), os.Remove(f.Name()))
}

func write(path string, perm fs.FileMode, fill func(io.Writer) error, place func(from, to string) error) error {
	dir := filepath.Dir(path)
	f, err := os.CreateTemp(dir, ".tmp-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	if err := errors.Join(fillAndSync(f, perm, fill), f.Close()); err != nil {
		return err
	}
	if err := place(f.Name(), path); err != nil {
		return err
	}
	return syncDir(dir)
}

func fillAndSync(f *os.File, perm fs.FileMode, fill func(io.Writer) error) error {
	if err := fill(f); err != nil {
		return err
	}
	if err := f.Chmod(perm); err != nil {
		return err
	}
	return f.Sync()
}

func syncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // Windows cannot sync a folder, and its file system journals a rename.
	}
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
