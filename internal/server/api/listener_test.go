package api

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mayfly-ca/mayfly/ca/policy"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// A pipeListener makes connections in memory, which seem to come from any address.
type pipeListener struct {
	net.Listener

	from netip.Addr
}

type pipeConn struct {
	net.Conn

	from netip.Addr
}

func (l *pipeListener) Accept() (net.Conn, error) {
	near, _ := net.Pipe()
	return pipeConn{near, l.from}, nil
}

func (c pipeConn) RemoteAddr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(c.from, 1))
}

func acceptFrom(t *testing.T, l *Listener, address string) *conn {
	t.Helper()
	l.Listener.(*pipeListener).from = netip.MustParseAddr(address)
	c := Must(l.Accept())(t).(*conn)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func (c *conn) isOpen() bool { return c.ctx.Err() == nil }

func TestTheAddressWithTheMostConnectionsMakesRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewListener(&pipeListener{}, 64)
		bystander := acceptFrom(t, l, "192.0.2.1")
		for i := range 1000 {
			acceptFrom(t, l, fmt.Sprintf("2001:db8::%x", i)) // One /64 is one address.
		}
		Equal(t, "the oldest connection, from another address, is open", bystander.isOpen(), true)
		Equal(t, "open", l.Open(), 64)
		Equal(t, "shed", l.Shed(), 1001-64)

		began := time.Now()
		acceptFrom(t, l, "192.0.2.2")
		Equal(t, "the wait of another address", time.Since(began), 0)

		neighbour := acceptFrom(t, l, "2001:db8::ffff")
		began = time.Now()
		for neighbour.isOpen() {
			acceptFrom(t, l, "2001:db8::1")
		}
		if lasted := time.Since(began); lasted < minGrace {
			t.Errorf("a connection from the flood's address lasted %v, want at least %v", lasted, minGrace)
		}
	})
}

func TestSessionsLeaveAReserveForGuardsAndOperators(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewListener(&pipeListener{}, 64)
		var claimed []*conn
		claims := func(role policy.Role, keys, each int) (count int) {
			for i := range keys * each {
				c := acceptFrom(t, l, "192.0.2.1")
				if l.claim(c, callerID{role, fmt.Sprint(keys, i%keys)}); c.claimant.Load() != nil {
					claimed = append(claimed, c)
					count++
				}
			}
			return count
		}
		Equal(t, "claims of one session", claims(policy.RoleAgent, 1, 100), 8)
		Equal(t, "claims of many more sessions at that address", claims(policy.RoleAgent, 100, 1), 38)
		Equal(t, "claims of guards", claims(policy.RoleGuard, 100, 1), 1)
		Equal(t, "claims of operators", claims(policy.RoleOperator, 100, 1), 1)
		for _, c := range claimed {
			Equal(t, "a claimed connection is open", c.isOpen(), true)
			Check(t, c.Close())
		}
		Equal(t, "claims of the first session, after closing", claims(policy.RoleAgent, 1, 100), 8)
	})
}

func TestTheSmallestListenersStillAccept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for maxOpen := 1; maxOpen < 6; maxOpen++ {
			l := NewListener(&pipeListener{}, maxOpen)
			for i := range 10 {
				l.claim(acceptFrom(t, l, "192.0.2.1"), callerID{policy.RoleOperator, fmt.Sprint(i)})
			}
			Equal(t, "open", l.Open(), maxOpen)
		}
	})
}

func TestAddressesTakeTurnsAtHandshakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewListener(&pipeListener{}, 64)
		l.handshakes = make(chan struct{}, 1)
		sayHello := func(address string) *conn {
			c := acceptFrom(t, l, address)
			go func() { _ = awaitTurn(&tls.ClientHelloInfo{Conn: c}) }()
			synctest.Wait()
			return c
		}
		first, second, other := sayHello("192.0.2.1"), sayHello("192.0.2.1"), sayHello("192.0.2.2")
		computing := func() [3]bool {
			synctest.Wait()
			return [3]bool{first.hasTurn.Load(), second.hasTurn.Load(), other.hasTurn.Load()}
		}
		Equal(t, "at first", computing(), [3]bool{true, false, false})
		go func() { _, _ = first.Write([]byte("a reply that the client never reads")) }()
		Equal(t, "once the first waits for its client", computing(), [3]bool{false, false, true})
		Check(t, other.Close())
		Equal(t, "once the other has left", computing(), [3]bool{false, true, false})
	})
}
