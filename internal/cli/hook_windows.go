package cli

import (
	"context"
	"os/exec"
	"syscall"
)

// shellCommand passes line on as it is, because cmd.exe does not undo the quoting that other programs do.
func shellCommand(ctx context.Context, line string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "cmd.exe")
	cmd.SysProcAttr = &syscall.SysProcAttr{CmdLine: `cmd.exe /S /C "` + line + `"`}
	return cmd
}
