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
)

const anyPort = "0"

// checkAddress returns the HOST:PORT that an address, or a port alone, stands for.
// Whoever reaches it is the session, so it must be loopback unless remote is set.
func checkAddress(address string, remote bool) (string, error) {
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
		return "", errors.New("write a port, or an IP address and a port as in 127.0.0.1:3128; the sockets are in --dir")
	}
	if !parsed.Addr().IsLoopback() && !remote {
		return "", fmt.Errorf("%s is not loopback, and whoever reaches it acts as the session; use 127.0.0.1, or add --allow-remote", parsed)
	}
	return address, nil
}

func (s *Endpoints) listenTCP(address string, remote bool) (net.Listener, error) {
	address, err := checkAddress(address, remote)
	if err != nil {
		return nil, err
	}
	l, err := s.own(new(net.ListenConfig).Listen(s.ctx, "tcp", address))
	if err != nil {
		return nil, fmt.Errorf("%w; choose another port", err)
	}
	return l, nil
}

func (s *Endpoints) listenUnix(name string) (net.Listener, error) {
	return s.own(s.listen(s.ctx, name))
}

func (s *Endpoints) own(l net.Listener, err error) (net.Listener, error) {
	if err == nil {
		context.AfterFunc(s.ctx, func() { _ = l.Close() })
	}
	return l, err
}

// socket serves a destination at name, unless it does already.
func (s *Endpoints) socket(name, destination string, handle func(net.Conn) error) error {
	if s.made[name] {
		return nil
	}
	l, err := s.listenUnix(name)
	if err == nil {
		go s.accept(l, destination, handle)
	}
	return err
}

// accept logs what handle fails with, since these protocols mostly have no way to tell their client.
func (s *Endpoints) accept(l net.Listener, destination string, handle func(net.Conn) error) {
	for s.ctx.Err() == nil {
		conn, err := l.Accept()
		if err != nil {
			time.Sleep(reconnectEvery) // Out of files, perhaps.
			continue
		}
		go func() {
			defer conn.Close()
			if err := handle(conn); err != nil {
				s.broker.log.Warn("refused a connection", "destination", destination, "reason", ca.ReasonOf(err), "problem", err)
			}
		}()
	}
}
