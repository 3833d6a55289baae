package mcptools

import (
	"context"
	"errors"
	"strings"

	"golang.org/x/crypto/ssh"
)

type command struct {
	call

	Command string `json:"command" jsonschema:"a line for the remote shell; a destination with a forced_command runs that instead"`
	Stdin   string `json:"stdin,omitempty"`
}

type outcome struct {
	ExitStatus int    `json:"exit_status"`
	Stdout     string `json:"stdout"`
	Stderr     string `json:"stderr"`
	TimedOut   bool   `json:"timed_out,omitempty" jsonschema:"it outlasted timeout_seconds, and may still be running"`
	Truncated  bool   `json:"truncated,omitempty" jsonschema:"there was more than is shown, or bytes that are not text"`
}

func (t tools) command(ctx context.Context, in command) (out outcome, _ error) {
	ctx, cancel, terms := in.start(ctx)
	defer cancel()
	var stdout, stderr capped
	err := t.WithSSH(ctx, in.Destination, in.Host, terms, func(c *ssh.Client) error {
		session, err := c.NewSession()
		if err != nil {
			return err
		}
		session.Stdin, session.Stdout, session.Stderr = strings.NewReader(in.Stdin), &stdout, &stderr
		err = session.Run(in.Command)
		if exit, ok := errors.AsType[*ssh.ExitError](err); ok {
			out.ExitStatus, err = exit.ExitStatus(), nil
		} else if err != nil && ctx.Err() != nil {
			out.ExitStatus, out.TimedOut, err = -1, true, nil // What it said so far is worth having.
		}
		return err
	})
	out.Stdout, out.Stderr, out.Truncated = stdout.String(), stderr.String(), stdout.partial() || stderr.partial()
	return out, err
}
