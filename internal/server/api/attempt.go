package api

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/mayfly-ca/mayfly/internal/engine"
)

// attemptOf is callerOf for a request that its caller may send again after a lost reply.
func attemptOf(ctx context.Context, req interface {
	proto.Message
	GetAttempt() string
},
) *engine.Caller {
	caller := callerOf(ctx)
	if req.GetAttempt() == "" {
		return caller
	}
	request, _ := proto.MarshalOptions{Deterministic: true}.Marshal(req) // It has just been decoded.
	return caller.WithAttempt(string(proto.MessageName(req)), request)
}
