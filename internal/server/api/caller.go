package api

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/mayfly-ca/mayfly/internal/engine"
)

// These are the context keys under which intercept passes its results to a handler.
type (
	callerKey struct{}
	proofKey  struct{} // for Enroll, whose caller is not known yet
)

// callerOf returns the caller that intercept has authenticated.
func callerOf(ctx context.Context) *engine.Caller {
	caller, _ := ctx.Value(callerKey{}).(*engine.Caller)
	return caller
}

// An idempotentRequest may be sent again after a lost reply. Its attempt is the idempotency key.
type idempotentRequest interface {
	proto.Message
	GetAttempt() string
}

// callerWithAttempt is callerOf for an idempotent request. It attaches what the engine needs to recognise a repeat.
func callerWithAttempt(ctx context.Context, req idempotentRequest) *engine.Caller {
	caller := callerOf(ctx)
	if req.GetAttempt() == "" {
		return caller
	}
	request, _ := proto.MarshalOptions{Deterministic: true}.Marshal(req) // A request that was decoded can be encoded.
	return caller.WithAttempt(string(proto.MessageName(req)), request)
}
