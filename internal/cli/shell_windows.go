package cli

import (
	"context"
	"os/exec"
	"syscall"
)

// shellCommand passes line to cmd.exe unquoted, because cmd.exe does not follow the quoting rules that Go applies
// to arguments.
func shellCommand(ctx context.Context, line string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "cmd.exe")
	cmd.SysProcAttr = &syscall.SysProcAttr{CmdLine: `cmd.exe /S /C "` + line + `"`}
	return cmd
}
