//go:build unix

package cli

import (
	"context"
	"os/exec"
	"syscall"
)

// shellCommand runs line in a process group of its own, so that when ctx ends, the processes that the shell
// started are killed with it.
func shellCommand(ctx context.Context, line string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", line)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}
