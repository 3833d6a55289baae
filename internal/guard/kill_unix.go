//go:build unix

package guard

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// killSession kills every other process of this login: sshd starts each in a
// session of its own, whose jobs may be in many process groups. It finds them
// in /proc, and goes round again for any that were forked meanwhile.
func killSession() {
	self := os.Getpid()
	session, err := unix.Getsid(self)
	for killed, more := map[int]bool{self: true, session: true}, err == nil; more; {
		more = false
		entries, _ := os.ReadDir("/proc")
		for _, e := range entries {
			pid, _ := strconv.Atoi(e.Name())
			if pid <= 0 || killed[pid] {
				continue
			}
			if sid, err := unix.Getsid(pid); err == nil && sid == session {
				_ = unix.Kill(pid, unix.SIGKILL)
				killed[pid], more = true, true
			}
		}
	}
}
