//go:build linux || darwin

package child

import (
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// Run runs cmd, forwards signals to it, and returns the exit status that a shell would report.
// Unless as is nil, the command runs as that user.
func Run(cmd *exec.Cmd, as *User) (int, error) {
	// The settings of confine belong to this thread. It is never unlocked, so that it ends with this goroutine.
	runtime.LockOSThread()
	cmd.SysProcAttr = new(syscall.SysProcAttr)
	if as != nil {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: as.UID, Gid: as.GID, Groups: as.Groups}
	}
	if err := confine(cmd.SysProcAttr); err != nil {
		return cannotRun, err
	}
	signals := make(chan os.Signal, 16)
	for _, s := range []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2} {
		if !signal.Ignored(s) { // A signal that is ignored, as under nohup, must stay ignored in the command.
			signal.Notify(signals, s)
		}
	}
	if err := cmd.Start(); err != nil {
		return StatusOf(err), err
	}
	go func() {
		for s := range signals {
			// The terminal sends SIGINT and SIGQUIT to the command too.
			// They are not sent again, because a second Ctrl-C often means "quit at once".
			fromTerminal := (s == unix.SIGINT || s == unix.SIGQUIT) && inForeground()
			if !fromTerminal {
				_ = cmd.Process.Signal(s)
			}
		}
	}()
	if err := cmd.Wait(); cmd.ProcessState == nil {
		return cannotRun, err
	}
	return ExitStatus(cmd.ProcessState), nil
}

func inForeground() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	group, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && group == unix.Getpgrp()
}
