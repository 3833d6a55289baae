package child

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// Shield closes this process to debuggers. macOS keeps its memory from all but root in any case.
func Shield() error { return unix.PtraceDenyAttach() }

func confine(*syscall.SysProcAttr) error { return nil }
