package api

import (
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/peer"

	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// Each connection has a small allowance of bytes to itself. What it sends beyond that comes out of an allowance that
// all connections share, so large requests can slow only each other.
const (
	ownBurst, ownRate       = 128 << 10, 16 << 10 // bytes, and bytes a second
	sharedBurst, sharedRate = 32 << 20, 16 << 20
)

// A conn is a connection that a [Listener] has accepted.
type conn struct {
	net.Conn

	listener *Listener
	bytes    *rate.Limiter
	ctx      context.Context //nolint:containedctx // It ends every wait when the connection closes.
	cancel   context.CancelFunc

	// The listener's lock guards these fields.
	group      *addressGroup // set once, before Accept returns
	element    *list.Element // the entry in group.conns; nil once the connection is claimed, evicted or closed
	graceStart time.Time

	claimant atomic.Pointer[callerID] // nil while the connection is unclaimed
	keyOwner atomic.Pointer[callerID] // the owner of the TLS client key, once a call has identified it

	queue     chan struct{} // the semaphore at which the handshake waits; set before its first turn
	hasTurn   atomic.Bool   // whether the handshake holds a place in queue and in listener.handshakes
	firstTurn sync.Once

	unidentified  atomic.Int64 // calls that count towards ownCalls
	publicStreams atomic.Int64
	refusals      atomic.Int64 // HTTP/2 refusals that are being written
}

func newConn(inner net.Conn, l *Listener) *conn {
	ctx, cancel := context.WithCancel(context.Background())
	return &conn{Conn: inner, listener: l, bytes: rate.NewLimiter(ownRate, ownBurst), ctx: ctx, cancel: cancel}
}

// A localAddr leads from a call back to its connection. Both gRPC and net/http
// hand the local address on to a call, and gRPC hands on nothing else of a connection.
type localAddr struct {
	net.Addr

	conn *conn
}

func (c *conn) LocalAddr() net.Addr { return localAddr{c.Conn.LocalAddr(), c} }

// connOf returns the connection of a call, or nil if no [Listener] accepted it.
func connOf(ctx context.Context) *conn {
	if p, ok := peer.FromContext(ctx); ok {
		if local, ok := p.LocalAddr.(localAddr); ok {
			return local.conn
		}
	}
	return nil
}

func (c *conn) Read(p []byte) (int, error) {
	c.endTurn()
	n, err := c.Conn.Read(p)
	if c.bytes.AllowN(time.Now(), n) || c.claimant.Load().isOperator() {
		return n, err
	}
	// A longer wait would outlast the request. Failing also stops evicted connections from using the allowance.
	ctx, cancel := context.WithTimeout(c.ctx, receiveTimeout)
	defer cancel()
	if err := c.listener.bytes.WaitN(ctx, n); err != nil {
		return 0, err
	}
	return n, err
}

func (c *conn) Write(p []byte) (int, error) {
	c.endTurn()
	return c.Conn.Write(p)
}

func (c *conn) Close() error {
	c.cancel()
	c.endTurn()
	c.listener.remove(c)
	return c.Conn.Close()
}

// awaitTurn holds a handshake back until the listener has a core for it.
// The turn ends at the connection's next read or write, so a slow client cannot keep it.
func awaitTurn(hello *tls.ClientHelloInfo) error {
	c, ok := hello.Conn.(*conn)
	if !ok || c.hasTurn.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(c.ctx, handshakeTimeout)
	defer cancel()
	if c.queue == nil {
		c.queue = c.group.handshakes
	}
	// Queueing by address first lets the addresses take turns, however long the queue of one of them is.
	select {
	case c.queue <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case c.listener.handshakes <- struct{}{}:
	case <-ctx.Done():
		<-c.queue
		return ctx.Err()
	}
	c.hasTurn.Store(true)
	// The time in the queue was not the client's fault.
	c.firstTurn.Do(func() { c.listener.restartGrace(c) })
	return nil
}

// awaitTurnWithHint is awaitTurn with a separate queue for handshakes whose ALPN list names an operator's key.
// The hint proves nothing: an attacker who has learnt the fingerprint gains only a place in that queue.
func (s *service) awaitTurnWithHint(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	namesOperator := slices.ContainsFunc(hello.SupportedProtos, func(protocol string) bool {
		key, isHint := strings.CutPrefix(protocol, pb.KeyHint)
		return isHint && s.ca.IsOperator(key)
	})
	if c, ok := hello.Conn.(*conn); ok && namesOperator && c.queue == nil {
		c.queue = c.listener.operatorHandshakes
	}
	return nil, awaitTurn(hello)
}

func (c *conn) endTurn() {
	if c.hasTurn.Swap(false) {
		<-c.listener.handshakes
		<-c.queue
	}
}
