package cli

import (
	"context"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/renew"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// keepRenewing replaces the credential before each expiry, until a signal arrives or the CA refuses. Once it has
// written the first credential it retries after any other failure, and leaves the files as they are meanwhile.
func (i *issueRun) keepRenewing(ctx context.Context, c *client.Client, destination string) error {
	ctx, stop := untilSignal(ctx)
	defer stop()
	var (
		expires    time.Time // zero until the first credential is written
		lastReason ca.Reason // A failure is reported only if its reason differs from that of the last attempt.
	)
	for {
		asked := renew.Now()
		reply, err := i.renewOnce(ctx, c, destination)
		switch reason := ca.ReasonOf(err); {
		case ctx.Err() != nil:
			return nil
		case err == nil:
			expires = asked.Add(renew.TermOf(reply).Lifetime)
		case expires.IsZero() || reason == ca.BadRequest || renew.Refused(err):
			return err
		case reason != lastReason:
			i.notef("%v. Trying again.", err)
		}
		lastReason = ca.ReasonOf(err)
		next := renew.Next(expires)
		if err == nil && i.hook != "" {
			i.runHook(ctx, next)
		}
		// The wait is in short steps, because a timer stops while a sandbox is suspended.
		for renew.Now().Before(next) && ctx.Err() == nil {
			time.Sleep(min(time.Until(next), pollEvery))
		}
	}
}

// renewOnce gets one credential, unless that would use up an approval or a quota. It checks the grant each time,
// because the policy may have changed.
func (i *issueRun) renewOnce(ctx context.Context, c *client.Client, destination string) (*pb.IssueResponse, error) {
	access, err := accessTo(ctx, c, destination)
	if err != nil {
		return nil, err
	}
	if access.GetConfirm() || access.GetQuota() > 0 {
		const message = "each credential for %s uses up an approval or a quota, so it is not renewed automatically"
		return nil, ca.Errorf(ca.BadRequest, message, destination).WithHint("leave out --watch")
	}
	return i.issueOnce(ctx, c, destination)
}

// runHook runs the command of --exec. A command that fails or hangs is reported, and does not delay the next
// renewal.
func (i *issueRun) runHook(ctx context.Context, nextRenewal time.Time) {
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
