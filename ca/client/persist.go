package client

import (
	"context"
	"crypto/rand"
	"time"

	"google.golang.org/grpc"

	"github.com/mayfly-ca/mayfly/ca"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const (
	tries = 3
	pause = 300 * time.Millisecond
)

// persist repeats a call that may have taken effect though it failed, and that is safe to repeat.
func persist[Req, Reply any](ctx context.Context, call func(context.Context, Req, ...grpc.CallOption) (Reply, error), req Req) (Reply, error) {
	for try := 1; ; try++ {
		reply, err := call(ctx, req)
		if reason := ca.ReasonOf(err); try == tries || reason != ca.Unreachable && reason != ca.StoreUnavailable {
			return reply, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return reply, err
		}
	}
}

// VerifyWebhook is the API's method, but gives req an attempt if it has none
// and tries again after a lost reply, which would otherwise turn the delivery
// into a repeat.
func (c *Client) VerifyWebhook(ctx context.Context, req *pb.VerifyWebhookRequest) (*pb.VerifyWebhookResponse, error) {
	attempt := req.GetAttempt()
	if attempt == "" {
		attempt = rand.Text()
	}
	return persist(ctx, c.API.VerifyWebhook, &pb.VerifyWebhookRequest{
		Environment: req.GetEnvironment(), Id: req.GetId(), Timestamp: req.GetTimestamp(), Signature: req.GetSignature(), Body: req.GetBody(), Attempt: attempt,
	})
}
