package client

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/plumbing/sleep"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const (
	roundPause = 300 * time.Millisecond // between two rounds of all the servers
	// A call that reached no server is retried for a moment, because a server may be starting.
	retryUnsentFor = 500 * time.Millisecond
	// A call that may have taken effect is retried for longer, to learn how it ended.
	retrySentFor = 4 * time.Second
	// issueTimeout is how long a server gets to issue a credential when there is another server to ask.
	issueTimeout = 3 * time.Second
)

// A server is one of the CA's addresses.
type server struct {
	*grpc.ClientConn

	address     string
	pinMismatch atomic.Bool // The last handshake at the address did not match the pins.
}

// failover is the gRPC connection of a [Client]. It uses one server for as long as that works, and then the next.
// Every method of the API is safe to repeat, some of them because the request has an attempt id.
type failover struct{ *Client }

// withAttempt returns req with a random attempt id, if req has that field and it is empty.
func withAttempt(req any) any {
	r, ok := req.(interface {
		proto.Message
		GetAttempt() string
	})
	if !ok || r.GetAttempt() != "" || !r.ProtoReflect().IsValid() {
		return req
	}
	clone := proto.Clone(r).ProtoReflect()
	clone.Set(clone.Descriptor().Fields().ByName("attempt"), protoreflect.ValueOfString(rand.Text()))
	return clone.Interface()
}

func (c failover) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	ctx, err := c.authorize(ctx)
	if err != nil {
		return err
	}
	req = withAttempt(req)
	return c.tryServers(ctx, func(s *server) (reached bool, _ error) {
		call := ctx
		if method == pb.MayflyService_Issue_FullMethodName && len(c.servers) > 1 {
			var cancel context.CancelFunc
			call, cancel = context.WithTimeout(ctx, issueTimeout)
			defer cancel()
		}
		var (
			trailer metadata.MD
			p       peer.Peer
		)
		options := append([]grpc.CallOption{grpc.Trailer(&trailer), grpc.Peer(&p)}, opts...)
		err := s.Invoke(call, method, req, reply, options...)
		if pins := trailer[pb.PinsTrailer]; len(pins) == 1 && pins[0] != "" {
			c.refreshPins(strings.Split(pins[0], ","))
		}
		return p.Addr != nil, s.withReason(ctx, err)
	})
}

// A serverCall makes a call to one server. reached says whether the request may have arrived there.
type serverCall func(*server) (reached bool, err error)

// tryServers calls one server after another, in rounds, until one gives an answer that no other would improve on.
func (c failover) tryServers(ctx context.Context, call serverCall) error {
	progress := retries{retryFor: retryUnsentFor}
	var firstRoundEnded time.Time
	for c.tryRound(ctx, call, &progress) {
		if firstRoundEnded.IsZero() {
			firstRoundEnded = time.Now()
		}
		if time.Since(firstRoundEnded) > progress.retryFor {
			break
		}
		for _, s := range c.servers {
			s.ResetConnectBackoff()
		}
		if !sleep.For(ctx, roundPause) {
			break
		}
	}
	return progress.result
}

// retries is what the rounds of one call have shown so far.
type retries struct {
	result   error         // what the call returns if it is not tried again
	retryFor time.Duration // how long after the first round another round may start
}

// tryRound calls each server at most once, and reports whether another round may succeed.
func (c failover) tryRound(ctx context.Context, call serverCall, progress *retries) (again bool) {
	first, count := c.current.Load(), int64(len(c.servers))
	for i := range count {
		n := (first + i) % count
		reached, err := call(c.servers[n])
		reason := ca.ReasonOf(err)
		switch {
		case reason.Allows(ca.RetryAtOnce):
			again = true
			if reached {
				progress.retryFor = retrySentFor
			}
		case reason.Allows(ca.RetryElsewhere):
		default:
			c.current.CompareAndSwap(first, n)
			progress.result = err
			return false
		}
		// An error from one server tells the caller more than that another server was unreachable.
		hasServerError := progress.result != nil && ca.ReasonOf(progress.result) != ca.Unreachable
		if reason != ca.Unreachable || !hasServerError {
			progress.result = err
		}
		if ctx.Err() != nil || c.life.Err() != nil {
			return false
		}
	}
	return again
}

func (c failover) NewStream(
	ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption,
) (stream grpc.ClientStream, _ error) {
	ctx, err := c.authorize(ctx)
	if err != nil {
		return nil, err
	}
	if position := c.position.get(); position != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, pb.PositionHeader, position)
	}
	err = c.tryServers(ctx, func(s *server) (bool, error) {
		inner, err := s.NewStream(ctx, desc, method, opts...)
		stream = serverStream{ClientStream: inner, client: c, server: s}
		return false, s.withReason(ctx, err)
	})
	if err != nil {
		return nil, err
	}
	return stream, nil
}

// A serverStream is a stream from one server. It gives errors a reason, and keeps the client's pins and position.
type serverStream struct {
	grpc.ClientStream

	client failover
	server *server
}

// caStatus is what the messages of a long stream say about the CA itself.
type caStatus interface {
	GetPins() []string
	GetPosition() string
}

func (s serverStream) RecvMsg(m any) error {
	// The previous message's position is saved only now, so that its delivery did not wait for the disk.
	s.client.position.save(s.client.home)
	err := s.ClientStream.RecvMsg(m)
	if status, ok := m.(caStatus); ok && err == nil {
		s.client.refreshPins(status.GetPins())
		s.client.position.set(status.GetPosition())
	}
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	err = s.server.withReason(context.Background(), err)
	// Unless the CA refused, the next stream should go to another server.
	c := s.client
	if n := c.current.Load(); !ca.ReasonOf(err).Refusal() && c.servers[n] == s.server {
		c.current.CompareAndSwap(n, (n+1)%int64(len(c.servers)))
	}
	return err
}
