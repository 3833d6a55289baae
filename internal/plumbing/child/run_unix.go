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

// Run runs cmd, as the user unless that is nil, and passes signals on. It returns
// the status that a shell would.
func Run(cmd *exec.Cmd, as *User) (int, error) {
	// What confine sets is the thread's, which so ends with this goroutine.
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
		if !signal.Ignored(s) { // As under nohup, which must hold for the command too.
			signal.Notify(signals, s)
		}
	}
	if err := cmd.Start(); err != nil {
		return StatusOf(err), err
	}
	go func() {
		for s := range signals {
			// The terminal sends these to the command too, and a second Ctrl-C often means "quit at once".
			if s != unix.SIGINT && s != unix.SIGQUIT || !inForeground() {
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
