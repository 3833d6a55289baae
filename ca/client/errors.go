package client

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/protocol/rpcerror"
)

// withReason turns the error of a call to s into a [ca.Error], whether it came from the CA or from gRPC itself.
func (s *server) withReason(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if e := rpcerror.FromStatus(err); e != nil {
		return e
	}
	failure := status.Convert(err)
	switch code := failure.Code(); {
	case code == codes.Unavailable && s.pinMismatch.Load():
		const problem = "the server at %s is not the CA that this caller has pinned, and was sent nothing"
		return ca.Errorf(ca.PinMismatch, problem, s.address).
			WithHint("check the address; if the CA's root was replaced, get its pin from an operator's " +
				"`mayfly status` and run `mayfly keygen --pin PIN` on this home").
			WithCause(err)
	case code == codes.DeadlineExceeded:
		return ca.Errorf(ca.Unreachable, "no answer from the CA at %s in time", s.address).
			WithHint("check the network; if the CA runs, `mayfly status` shows whether its database is slow").
			WithCause(errors.Join(err, ctx.Err()))
	case code == codes.Unavailable, code == codes.Canceled:
		return ca.Errorf(ca.Unreachable, "no answer from the CA at %s: %s", s.address, failure.Message()).
			WithHint("check that `mayfly serve` or `mayfly dev` runs there").
			WithCause(errors.Join(err, ctx.Err()))
	case code == codes.ResourceExhausted:
		return ca.Errorf(ca.BadRequest, "the request is too large: %s", failure.Message()).
			WithHint("send less than 4 MiB").
			WithCause(err)
	default:
		return ca.Errorf(ca.Internal, "the call failed: %s", failure.Message()).
			WithHint("check that all text is UTF-8, and that the CA is as new as this client").
			WithCause(err)
	}
}
