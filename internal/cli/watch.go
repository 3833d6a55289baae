package cli

import (
	"context"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/renew"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// keepFresh issues again and again until a signal or a refusal. Once there are
// files it outlasts any other failure, and leaves them as they are meanwhile.
func (i *issuing) keepFresh(ctx context.Context, c *client.Client, destination string) error {
	ctx, stop := untilSignal(ctx)
	defer stop()
	var expires time.Time
	for told := ca.Reason(""); ; {
		asked := renew.Now()
		reply, err := i.unlessRationed(ctx, c, destination)
		switch reason := ca.ReasonOf(err); {
		case ctx.Err() != nil:
			return nil
		case err == nil:
			expires = asked.Add(renew.TermOf(reply).Lifetime)
		case expires.IsZero() || reason == ca.BadRequest || renew.Refused(err):
			return err
		case reason != told:
			i.notef("%v. Trying again.", err)
		}
		told = ca.ReasonOf(err)
		next := renew.Next(expires)
		if err == nil && i.hook != "" {
			i.runHook(ctx, next)
		}
		// In steps, since a timer stands still while a sandbox is suspended.
		for renew.Now().Before(next) && ctx.Err() == nil {
			time.Sleep(min(time.Until(next), pollEvery))
		}
	}
}

// unlessRationed looks each time, since the policy may have changed.
func (i *issuing) unlessRationed(ctx context.Context, c *client.Client, destination string) (*pb.IssueResponse, error) {
	access, err := accessTo(ctx, c, destination)
	if err != nil {
		return nil, err
	}
	if access.GetConfirm() || access.GetQuota() > 0 {
		const message = "each credential for %s spends an approval or a quota, so none is fetched unasked"
		return nil, ca.Errorf(ca.BadRequest, message, destination).WithHint("leave out --watch")
	}
	return i.once(ctx, c, destination)
}

// runHook runs the command of --exec. A command that fails or hangs is reported, and does not hold up the next renewal.
func (i *issuing) runHook(ctx context.Context, nextRenewal time.Time) {
	limited, cancel := context.WithDeadline(ctx, nextRenewal)
	defer cancel()
	cmd := shellCommand(limited, i.hook)
	cmd.Stdout, cmd.Stderr = i.stderr, i.stderr // Stdout is for the results, which a program may be reading.
	err := cmd.Run()
	switch {
	case err == nil || ctx.Err() != nil:
	case limited.Err() != nil:
		i.notef("The --exec command was still running when the next renewal was due, and was killed.")
	default:
		i.notef("The --exec command failed: %v. It will run again after the next renewal.", err)
	}
}
