package api

import (
	"context"
	"fmt"
	"path"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/mayfly-ca/mayfly/internal/engine"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// intercept authenticates a call, checks the caller's role, and runs handler. Every call to the CA's own service goes
// through it, over gRPC and as JSON.
// It has already passed its error to [telemetry.report], so callers must not report it again.
func (s *service) intercept(
	ctx context.Context, method string, unary bool, handler func(context.Context) error,
) (err error) {
	call := callInfo{method: path.Base(method)}
	if unary {
		call.began = time.Now()
	}
	from := sourceOf(ctx, s.clientAddress(ctx))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
		}
		s.authFailures.record(from, err)
		err = s.telemetry.report(ctx, call, err)
	}()
	if err := s.authFailures.allow(from); err != nil {
		return err
	}
	proof, err := s.proofOf(ctx)
	if err != nil {
		return err
	}
	proof.From = from.client
	endLookup, err := s.authFailures.awaitLookup(ctx, from)
	if err != nil {
		return err
	}
	defer endLookup()
	if method == pb.MayflyService_Enroll_FullMethodName {
		// The caller's key has no role yet. The token in the request authorises the call.
		return handler(context.WithValue(ctx, proofKey{}, proof))
	}
	return s.ca.As(ctx, proof, func(caller *engine.Caller) error {
		endLookup()
		call.caller = caller
		if err := s.admission.authenticated(ctx, caller); err != nil {
			return err
		}
		if !slices.Contains(methodRoles[method], caller.Role) {
			return s.ca.Forbid(ctx, caller, call.method, methodRoles[method]...)
		}
		return handler(context.WithValue(ctx, callerKey{}, caller))
	})
}

// interceptUnary is intercept in the form that generated handlers take. The JSON API uses it directly.
func (s *service) interceptUnary(
	ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler,
) (reply any, err error) {
	err = s.intercept(ctx, info.FullMethod, true, func(ctx context.Context) (err error) {
		reply, err = handler(ctx, req)
		return err
	})
	return reply, err
}

func (s *service) interceptGRPCUnary(
	ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler,
) (any, error) {
	stopReceiveTimer(ctx)
	if publicMethods[info.FullMethod] {
		return handler(ctx, req)
	}
	reply, err := s.interceptUnary(ctx, req, info, handler)
	// Read the pins after the handler, so that an operator who replaces the CA's root learns the new pin.
	_ = grpc.SetTrailer(ctx, metadata.MD{pb.PinsTrailer: {strings.Join(s.pins(), ",")}})
	return reply, grpcError(err)
}

func (s *service) interceptGRPCStream(
	srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler,
) error {
	if publicMethods[info.FullMethod] {
		return handler(srv, stream)
	}
	return grpcError(s.intercept(stream.Context(), info.FullMethod, false, func(ctx context.Context) error {
		return handler(srv, contextStream{stream, ctx})
	}))
}

// pins returns the fingerprints of the CA's own TLS roots.
func (s *service) pins() []string {
	_, pins := s.ca.Roots()
	return pins
}

// A contextStream gives a stream another context, and stops the receive timer once a request has arrived.
type contextStream struct {
	grpc.ServerStream

	ctx context.Context //nolint:containedctx // It is how gRPC hands a stream its context.
}

func (s contextStream) Context() context.Context { return s.ctx }

func (s contextStream) RecvMsg(m any) error {
	defer stopReceiveTimer(s.ctx)
	return s.ServerStream.RecvMsg(m)
}
