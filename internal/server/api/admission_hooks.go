package api

import (
	"context"
	"errors"
	"net/http"
	"path"
	"slices"

	"google.golang.org/grpc"

	"github.com/mayfly-ca/mayfly/ca"
)

// An admittingServer puts admission in front of each unary method that is registered with it.
// An interceptor would come too late, since gRPC runs one only after it has read and decoded the request.
type admittingServer struct {
	*grpc.Server

	service *service
}

func (a admittingServer) RegisterService(desc *grpc.ServiceDesc, impl any) {
	wrapped := *desc
	wrapped.Methods = slices.Clone(desc.Methods)
	for i, method := range desc.Methods {
		wrapped.Methods[i].Handler = a.service.admitUnary(method)
	}
	a.Server.RegisterService(&wrapped, impl)
}

func (s *service) admitUnary(method grpc.MethodDesc) grpc.MethodHandler {
	call := callInfo{method: method.MethodName}
	return func(srv any, ctx context.Context, recv func(any) error, next grpc.UnaryServerInterceptor) (any, error) {
		ctx, ticket, err := s.admit(ctx, false)
		if err != nil {
			return nil, grpcError(s.telemetry.report(ctx, call, err))
		}
		decode := func(request any) error { return s.reportOwn(ctx, call, receive(recv, request)) }
		reply, err := method.Handler(srv, ctx, decode, next)
		if err != nil {
			ticket.done()
			return nil, err
		}
		return track(ticket.conn, reply, ticket.done), nil
	}
}

// reportOwn reports a [ca.Error] and converts it to a gRPC status. It returns nil and gRPC's own errors unchanged.
func (s *service) reportOwn(ctx context.Context, call callInfo, err error) error {
	if _, ours := errors.AsType[*ca.Error](err); !ours {
		return err
	}
	return grpcError(s.telemetry.report(ctx, call, err))
}

// admitStream is the first interceptor of every stream.
func (s *service) admitStream(
	srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler,
) error {
	call := callInfo{method: path.Base(info.FullMethod)}
	if publicMethods[info.FullMethod] {
		return s.reportOwn(stream.Context(), call, servePublicStream(srv, stream, next))
	}
	ctx, ticket, err := s.admit(stream.Context(), true)
	if err != nil {
		return grpcError(s.telemetry.report(ctx, call, err))
	}
	defer ticket.done()
	return next(srv, contextStream{countedStream{stream}, ctx})
}

func servePublicStream(srv any, stream grpc.ServerStream, next grpc.StreamHandler) error {
	c := connOf(stream.Context())
	defer c.publicStreams.Add(-1)
	if c.publicStreams.Add(1) > maxPublicStreams {
		const message = "a connection may have %d health watches and reflection streams"
		return ca.Errorf(ca.Overloaded, message, maxPublicStreams).
			WithRetry(0, ", after closing one of them")
	}
	return next(srv, publicStream{countedStream{stream}, c})
}

// A countedStream refuses a request that has too many entries.
type countedStream struct{ grpc.ServerStream }

func (s countedStream) RecvMsg(m any) error { return receive(s.ServerStream.RecvMsg, m) }

// A publicStream waits until each reply is sent, so that the stream still counts while a reply is unread.
type publicStream struct {
	countedStream

	conn *conn
}

func (s publicStream) SendMsg(m any) error {
	gone := make(chan struct{})
	if err := s.ServerStream.SendMsg(track(s.conn, m, func() { close(gone) })); err != nil {
		return err
	}
	<-gone
	return nil
}

// admitHTTP runs next for the requests that are admitted.
func (s *service) admitHTTP(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		ctx, ticket, err := s.admit(callContext(r), false)
		if err == nil {
			defer ticket.done()
			next(w, r.WithContext(ctx))
		} else {
			err = s.telemetry.report(ctx, callInfo{method: "https"}, err)
			// A refusal has a body too. If the client leaves refusals unread, reset its streams instead.
			defer ticket.conn.refusals.Add(-1)
			if ticket.conn.refusals.Add(1) > ownCalls {
				panic(http.ErrAbortHandler)
			}
			writeError(w, err)
		}
		// Flush while the ticket is held. Otherwise a reply that the client never reads would not be counted.
		// HTTP/1 needs no such care, as it has one request at a time on a connection.
		if r.ProtoMajor > 1 {
			_ = http.NewResponseController(w).Flush() // It fails only if the caller has left.
		}
	}
}
