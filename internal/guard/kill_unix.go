//go:build unix

package guard

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// killSession kills every other process of this login. sshd starts each login in a Unix session of its own, whose jobs
// may be in many process groups. killSession finds the processes in /proc, and repeats the search until it finds no
// more, because a process may fork meanwhile.
func killSession() {
	self := os.Getpid()
	session, err := unix.Getsid(self)
	if err != nil {
		return
	}
	skip := map[int]bool{self: true, session: true}
	for {
		killedAny := false
		entries, _ := os.ReadDir("/proc")
		for _, entry := range entries {
			pid, _ := strconv.Atoi(entry.Name())
			if pid <= 0 || skip[pid] {
				continue
			}
			if sid, err := unix.Getsid(pid); err == nil && sid == session {
				_ = unix.Kill(pid, unix.SIGKILL)
				skip[pid] = true
				killedAny = true
			}
		}
		if !killedAny {
			return
		}
	}
}
