package mcptools

import (
	"context"
	"errors"
	"strings"

	"golang.org/x/crypto/ssh"
)

type command struct {
	call

	Command string `json:"command" jsonschema:"a line for the remote shell; a forced_command, if any, runs instead"`
	Stdin   string `json:"stdin,omitempty"`
}

type outcome struct {
	ExitStatus int    `json:"exit_status"`
	Stdout     string `json:"stdout"`
	Stderr     string `json:"stderr"`
	TimedOut   bool   `json:"timed_out,omitempty" jsonschema:"it outlasted timeout_seconds, and may still be running"`
	Truncated  bool   `json:"truncated,omitempty" jsonschema:"there was more, or bytes that are not text"`
}

func (t tools) command(ctx context.Context, in command) (out outcome, _ error) {
	ctx, cancel, proposed := in.start(ctx)
	defer cancel()
	var stdout, stderr cappedBuffer
	err := t.WithSSH(ctx, in.Destination, in.Host, proposed, func(c *ssh.Client) error {
		session, err := c.NewSession()
		if err != nil {
			return err
		}
		session.Stdin, session.Stdout, session.Stderr = strings.NewReader(in.Stdin), &stdout, &stderr
		err = session.Run(in.Command)
		if exit, ok := errors.AsType[*ssh.ExitError](err); ok {
			out.ExitStatus = exit.ExitStatus()
			return nil
		}
		if err != nil && ctx.Err() != nil {
			out.ExitStatus = -1
			out.TimedOut = true
			return nil //nolint:nilerr // The model still gets the output so far.
		}
		return err
	})
	out.Stdout, out.Stderr = stdout.String(), stderr.String()
	out.Truncated = stdout.partial() || stderr.partial()
	return out, err
}
