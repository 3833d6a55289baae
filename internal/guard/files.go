package guard

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/mayfly-ca/mayfly/internal/plumbing/atomicfile"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// DefaultDir is where a guard keeps its files unless told otherwise.
const DefaultDir = "/etc/mayfly"

// Files are the paths of the files that a guard keeps for one destination.
type Files struct {
	Roots    string
	Revoked  string // sshd's revocation list; "" for a TLS server
	HostCert string
	Socket   string
}

// FilesIn returns the paths of a destination's files in dir.
func FilesIn(dir string, d *pb.Destination) Files {
	base := filepath.Join(dir, d.GetName())
	if servedBySSHD(d) {
		return Files{
			Roots:    base + ".pub",
			Revoked:  base + ".krl",
			HostCert: base + ".host-cert.pub",
			Socket:   base + ".sock",
		}
	}
	return Files{Roots: base + ".pem", HostCert: base + ".server.pem", Socket: base + ".sock"}
}

// lockFiles keeps other guards away from a destination's files. The system releases the lock if the guard crashes.
func lockFiles(dir, destination string) (*flock.Flock, error) {
	lock := flock.New(filepath.Join(dir, "."+destination+".lock"))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("%w; run the guard as a user who can write there, or choose another --dir", err)
	}
	if !locked {
		return nil, fmt.Errorf("another guard keeps the files of %s in %s; stop it, or choose another --dir",
			destination, dir)
	}
	return lock, nil
}

// writeIfChanged replaces the file unless it already holds data, and reports whether it had to write.
func writeIfChanged(path string, data []byte, perm fs.FileMode) (bool, error) {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return false, nil
	}
	return true, atomicfile.Write(path, data, perm)
}

// samePath reports whether two paths are equal, or lead to the same file through symbolic links.
func samePath(a, b string) bool {
	if a == b {
		return true
	}
	realA, errA := filepath.EvalSymlinks(a)
	realB, errB := filepath.EvalSymlinks(b)
	return errA == nil && errB == nil && realA == realB
}
