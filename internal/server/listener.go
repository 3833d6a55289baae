package server

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// Each connection may send a little at any time. What it sends beyond that comes
// out of one allowance for all, so large requests can slow only each other.
const (
	ownBurst, ownRate       = 128 << 10, 16 << 10 // bytes, and bytes a second
	sharedBurst, sharedRate = 32 << 20, 16 << 20
)

// A listener holds its connections to a number, and their bytes to a rate.
type listener struct {
	net.Listener

	most       int64
	open, shed atomic.Int64
	shared     *rate.Limiter
}

func listen(ctx context.Context, address string, most int) (*listener, error) {
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; stop what uses that address, or change it in mayfly.yaml", err)
	}
	return &listener{Listener: l, most: int64(most), shared: rate.NewLimiter(sharedRate, sharedBurst)}, nil
}

// Accept hangs up on a connection too many, so that its client can try another replica at once.
func (l *listener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if l.open.Load() < l.most {
			l.open.Add(1)
			return &limitedConn{Conn: conn, listener: l, own: rate.NewLimiter(ownRate, ownBurst)}, nil
		}
		l.shed.Add(1)
		_ = conn.Close()
	}
}

type limitedConn struct {
	net.Conn

	listener *listener
	own      *rate.Limiter
	closed   sync.Once
}

func (c *limitedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if now := time.Now(); !c.own.AllowN(now, n) {
		time.Sleep(c.listener.shared.ReserveN(now, n).DelayFrom(now))
	}
	return n, err
}

func (c *limitedConn) Close() error {
	c.closed.Do(func() { c.listener.open.Add(-1) })
	return c.Conn.Close()
}
