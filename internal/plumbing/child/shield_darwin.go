package child

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// Shield closes this process to debuggers. macOS already keeps a process's memory from everyone but root.
func Shield() error { return unix.PtraceDenyAttach() }

func confine(*syscall.SysProcAttr) error { return nil }
