package child

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Shield closes this process's memory and environment to other processes of its user, and to core dumps.
func Shield() error { return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)) }

// confine makes the command end when the broker does. If the broker is root, it also denies the command
// CAP_SYS_PTRACE, with which the command could read the broker's memory.
func confine(attr *syscall.SysProcAttr) error {
	attr.Pdeathsig = unix.SIGKILL
	held, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_PTRACE, 0, 0, 0)
	if held == 0 || os.Geteuid() != 0 {
		return nil
	}
	if err := unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SYS_PTRACE, 0, 0, 0); err != nil && attr.Credential == nil {
		return fmt.Errorf("the command would be a root that can read the broker's memory (%w); "+
			"give --user, or drop CAP_SYS_PTRACE", err)
	}
	return nil
}
