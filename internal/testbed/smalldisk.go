package testbed

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// A SmallDisk is a tmpfs that a test can fill. It is mounted in a namespace of its own, which needs no privilege.
type SmallDisk struct {
	// Dir is where the commands from [SmallDisk.Command] find the disk.
	Dir string

	holder *Process
}

// NewSmallDisk mounts an empty disk.
func NewSmallDisk(t TB, mebibytes int) *SmallDisk {
	t.Helper()
	return mountSmallDisk(t, Dir(t), mebibytes, nil, "true")
}

// mountSmallDisk runs a script once the disk is mounted. In the script, $0 is dir.
func mountSmallDisk(t TB, dir string, mebibytes int, owner *syscall.Credential, script string) *SmallDisk {
	t.Helper()
	const steps = `mount -t tmpfs -o size=%dm,mode=700 tmpfs "$0"; touch "$0/filler"; %s; echo mounted; exec sleep 3600`
	script = fmt.Sprintf(steps, mebibytes, script)
	cmd := Command(Program(t, "unshare"), "--user", "--map-root-user", "--mount", "sh", "-ec", script, dir)
	cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: owner}
	d := &SmallDisk{Dir: dir, holder: Start(t, cmd)}
	d.holder.Await(t, func() error {
		if !strings.Contains(d.holder.Output(), "mounted") {
			return errors.New("the disk is not mounted")
		}
		return nil
	})
	return d
}

// StartStoresOnSmallDisk is [StartStores] with the tables and the write-ahead log on a new small disk.
func StartStoresOnSmallDisk(t TB, mebibytes int) (*Stores, *SmallDisk) {
	t.Helper()
	p := NewPostgres(t)
	data, mountPoint := filepath.Join(p.Dir, "data"), filepath.Join(p.Dir, "disk")
	Check(t, os.Mkdir(mountPoint, 0o755)) //nolint:gosec // PostgreSQL's user must be able to enter it.
	d := mountSmallDisk(t, mountPoint, mebibytes, p.owner, `cp -a ../data "$0/data"`)
	Check(t, os.RemoveAll(data))
	Check(t, os.Symlink(d.Path("data"), data))
	return startStores(t, p, ""), d
}

// Path returns the path by which the test itself reaches a file on the disk.
func (d *SmallDisk) Path(name string) string {
	return filepath.Join("/proc", d.holder.PID(), "root", d.Dir, name)
}

// Command returns a command that has the disk at Dir.
func (d *SmallDisk) Command(t TB, name string, args ...string) *exec.Cmd {
	t.Helper()
	enter := []string{"--target", d.holder.PID(), "--user", "--mount", "--preserve-credentials", Program(t, name)}
	return Command(Program(t, "nsenter"), append(enter, args...)...)
}

// Fill uses up the free space except for the given number of bytes, as another program might.
func (d *SmallDisk) Fill(t TB, leave int64) {
	t.Helper()
	f := Must(os.OpenFile(d.Path("filler"), os.O_WRONLY|os.O_APPEND, 0))(t)
	defer f.Close()
	var err error
	for block := make([]byte, 1<<20); err == nil; {
		_, err = f.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		Check(t, err)
	}
	Check(t, f.Truncate(Must(f.Stat())(t).Size()-leave))
}

// Free gives back what Fill took.
func (d *SmallDisk) Free(t TB) {
	t.Helper()
	Check(t, os.Truncate(d.Path("filler"), 0))
}
