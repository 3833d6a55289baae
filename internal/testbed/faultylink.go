package testbed

import (
	"context"
	"net"
	"sync"
)

// A FaultyLink is a TCP relay on loopback that can lose its connections without closing them, as a failed network or
// a dead machine does. A lost connection stays open at both ends until the test ends, and carries nothing.
type FaultyLink struct {
	Address string

	// mu guards the fields below.
	mu        sync.Mutex
	down      bool
	epoch     int // Only the connections of the current epoch carry anything.
	cutAfter  int
	wasCut    chan struct{}
	lostDials int
}

// StartFaultyLink starts a relay to a server that the test started.
func StartFaultyLink(t TB, server string) *FaultyLink {
	t.Helper()
	listener := Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = listener.Close() })
	l := &FaultyLink{Address: listener.Addr().String()}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go l.relay(t.Context(), client, server)
		}
	}()
	return l
}

func (l *FaultyLink) relay(ctx context.Context, client net.Conn, address string) {
	context.AfterFunc(ctx, func() { _ = client.Close() })
	l.mu.Lock()
	down, epoch := l.down, l.epoch
	if down {
		l.lostDials++
	}
	l.mu.Unlock()
	if down {
		return
	}
	server, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		_ = client.Close()
		return
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go l.carry(client, server, epoch, false)
	l.carry(server, client, epoch, true)
}

func (l *FaultyLink) carry(to, from net.Conn, epoch int, toServer bool) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		n, alive := l.admit(n, epoch, toServer)
		_, _ = to.Write(buffer[:n])
		if !alive {
			return
		}
		if err != nil {
			_ = to.Close()
			return
		}
	}
}

// admit returns how many of n bytes get through, and whether the connection carries more after them.
func (l *FaultyLink) admit(n, epoch int, toServer bool) (passed int, alive bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if epoch != l.epoch {
		return 0, false
	}
	if toServer && l.wasCut != nil && n > l.cutAfter {
		close(l.wasCut)
		l.wasCut, l.down = nil, true
		l.epoch++
		return l.cutAfter, false
	}
	return n, true
}

// Fail loses every open connection, and every new connection until [FaultyLink.Restore].
func (l *FaultyLink) Fail() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = true
	l.epoch++
}

// FailAfter passes the first n bytes of the next longer write to the server, and then calls [FaultyLink.Fail]. The
// channel that it returns is closed at that moment.
func (l *FaultyLink) FailAfter(n int) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cutAfter, l.wasCut = n, make(chan struct{})
	return l.wasCut
}

// LostDials returns how many new connections the link has lost because it was down.
func (l *FaultyLink) LostDials() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lostDials
}

// Restore lets new connections through again.
func (l *FaultyLink) Restore() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = false
}
