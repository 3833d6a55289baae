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
		// In steps, since a timer stands still while a sandbox is suspended.
		for next := renew.Next(expires); renew.Now().Before(next) && ctx.Err() == nil; {
			time.Sleep(min(time.Until(next), pollEvery))
		}
	}
}

// unlessRationed looks each time, since the policy may have changed.
func (i *issuing) unlessRationed(ctx context.Context, c *client.Client, destination string) (*pb.IssueResponse, error) {
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	list, err := c.API.ListDestinations(call, &pb.ListDestinationsRequest{})
	if err != nil {
		return nil, err
	}
	for _, access := range list.GetDestinations() {
		if access.GetDestination().GetName() == destination && (access.GetConfirm() || access.GetQuota() > 0) {
			return nil, ca.Errorf(ca.BadRequest, "each credential for %s spends an approval or a quota, so none is fetched unasked", destination).WithHint("leave out --watch")
		}
	}
	return i.once(ctx, c, destination)
}
