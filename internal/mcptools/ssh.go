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
	Truncated  bool   `json:"truncated,omitempty" jsonschema:"there was more than is shown"`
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
		}
		return err
	})
	out.Stdout, out.Stderr, out.Truncated = stdout.String(), stderr.String(), stdout.cut || stderr.cut
	return out, err
}
