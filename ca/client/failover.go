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
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const (
	pause = 300 * time.Millisecond // between rounds of all the servers
	// A call that reached no server is tried for a moment, as one may be starting.
	// One that may have taken effect is tried for longer, to learn how it ended.
	briefly = 500 * time.Millisecond
	longer  = 4 * time.Second
	// quickAnswer is how long a server gets for a credential when there is another to ask.
	quickAnswer = 3 * time.Second
)

// A server is one of the CA's addresses.
type server struct {
	*grpc.ClientConn

	address  string
	stranger atomic.Bool // whether what last answered there failed the pins
}

// failover is the connection of a [Client]: to one server for as long as that serves, and then to the next.
// Every method of the API is safe to repeat, some of them because the request names its attempt.
type failover struct{ *Client }

// named returns req with a random attempt, if it takes one and has none.
func named(req any) any {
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
	req = named(req)
	return c.each(ctx, func(s *server) (reached bool, _ error) {
		call := ctx
		if method == pb.MayflyService_Issue_FullMethodName && len(c.servers) > 1 {
			var cancel context.CancelFunc
			call, cancel = context.WithTimeout(ctx, quickAnswer)
			defer cancel()
		}
		var (
			trailer metadata.MD
			p       peer.Peer
		)
		err := s.Invoke(call, method, req, reply, append([]grpc.CallOption{grpc.Trailer(&trailer), grpc.Peer(&p)}, opts...)...)
		if pins := trailer[pb.PinsTrailer]; len(pins) == 1 && pins[0] != "" {
			c.refreshPins(strings.Split(pins[0], ","))
		}
		return p.Addr != nil, s.explain(ctx, err)
	})
}

// each calls try for one server after another, until one gives an answer that the next would not better.
func (c failover) each(ctx context.Context, try func(*server) (reached bool, err error)) (failure error) {
	var firstFailed time.Time
	for patience := briefly; ; {
		again := false
		for i, first := 0, c.current.Load(); i < len(c.servers); i++ {
			n := (first + int64(i)) % int64(len(c.servers))
			reached, err := try(c.servers[n])
			switch reason := ca.ReasonOf(err); {
			case reason.Allows(ca.RetryAtOnce):
				again = true
				if reached {
					patience = longer
				}
			case reason.Allows(ca.RetryElsewhere):
			default:
				c.current.CompareAndSwap(first, n)
				return err
			}
			// What a server said is worth more than that another was not there.
			if failure == nil || ca.ReasonOf(err) != ca.Unreachable || ca.ReasonOf(failure) == ca.Unreachable {
				failure = err
			}
			if ctx.Err() != nil || c.life.Err() != nil {
				return failure
			}
		}
		if firstFailed.IsZero() {
			firstFailed = time.Now()
		}
		if !again || time.Since(firstFailed) > patience {
			return failure
		}
		for _, s := range c.servers {
			s.ResetConnectBackoff()
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return failure
		}
	}
}

func (c failover) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (stream grpc.ClientStream, _ error) {
	ctx, err := c.authorize(ctx)
	if err != nil {
		return nil, err
	}
	if position := c.position.get(); position != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, pb.PositionHeader, position)
	}
	err = c.each(ctx, func(s *server) (bool, error) {
		inner, err := s.NewStream(ctx, desc, method, opts...)
		stream = explainedStream{inner, c, s}
		return false, s.explain(ctx, err)
	})
	if err != nil {
		return nil, err
	}
	return stream, nil
}

type explainedStream struct {
	grpc.ClientStream

	client failover
	server *server
}

// streamNews is what the messages of a long stream say of the CA itself.
type streamNews interface {
	GetPins() []string
	GetPosition() string
}

func (s explainedStream) RecvMsg(m any) error {
	s.client.position.save(s.client.home) // Only now, so that the last message did not wait for the disk.
	err := s.ClientStream.RecvMsg(m)
	if news, ok := m.(streamNews); ok && err == nil {
		s.client.refreshPins(news.GetPins())
		s.client.position.set(news.GetPosition())
	}
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	err = s.server.explain(context.Background(), err)
	// Whoever opens the stream again should not meet the same server.
	if c, n := s.client, s.client.current.Load(); !ca.ReasonOf(err).Refusal() && c.servers[n] == s.server {
		c.current.CompareAndSwap(n, (n+1)%int64(len(c.servers)))
	}
	return err
}
