package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/plumbing/sleep"
)

const (
	anyPort = "0"
	// acceptPause is the wait after a listener fails to accept, as it does when the process is out of files.
	acceptPause = 250 * time.Millisecond
)

// checkAddress returns the HOST:PORT that an address, or a port alone, stands for.
// Whoever reaches the address acts as the session, so it must be loopback unless allowRemote is set.
func checkAddress(address string, allowRemote bool) (string, error) {
	if !strings.Contains(address, ":") {
		address = "127.0.0.1:" + address
	}
	if port, local := strings.CutPrefix(strings.ToLower(address), "localhost:"); local {
		address = "127.0.0.1:" + port
	} else if strings.HasPrefix(address, ":") {
		address = "0.0.0.0" + address
	}
	parsed, err := netip.ParseAddrPort(address)
	if err != nil {
		return "", errors.New("write a port, or an IP address and a port as in 127.0.0.1:3128; " +
			"the sockets are in --dir")
	}
	if !parsed.Addr().IsLoopback() && !allowRemote {
		return "", fmt.Errorf("%s is not loopback, and whoever reaches it acts as the session; "+
			"use 127.0.0.1, or add --allow-remote", parsed)
	}
	return address, nil
}

func (e *Endpoints) listenTCP(address string, allowRemote bool) (net.Listener, error) {
	address, err := checkAddress(address, allowRemote)
	if err != nil {
		return nil, err
	}
	l, err := e.closeOnStop(new(net.ListenConfig).Listen(e.ctx, "tcp", address))
	if err != nil {
		return nil, fmt.Errorf("%w; choose another port", err)
	}
	return l, nil
}

func (e *Endpoints) listenUnix(name string) (net.Listener, error) {
	return e.closeOnStop(e.listen(e.ctx, name))
}

// closeOnStop passes on the result of listening, and has the listener closed with the endpoints.
func (e *Endpoints) closeOnStop(l net.Listener, err error) (net.Listener, error) {
	if err == nil {
		context.AfterFunc(e.ctx, func() { _ = l.Close() })
	}
	return l, err
}

// serveSocket serves a destination at the named socket, unless that socket exists already.
func (e *Endpoints) serveSocket(name, destination string, handle func(net.Conn) error) error {
	if e.created[name] {
		return nil
	}
	l, err := e.listenUnix(name)
	if err == nil {
		go e.accept(l, destination, handle)
	}
	return err
}

// accept calls handle for each connection. It logs the errors, since most of these protocols cannot tell their client.
func (e *Endpoints) accept(l net.Listener, destination string, handle func(net.Conn) error) {
	for e.ctx.Err() == nil {
		conn, err := l.Accept()
		if err != nil {
			sleep.For(e.ctx, acceptPause)
			continue
		}
		go func() {
			defer conn.Close()
			if err := handle(conn); err != nil {
				e.broker.log.Warn("refused a connection",
					"destination", destination, "reason", ca.ReasonOf(err), "problem", err)
			}
		}()
	}
}
