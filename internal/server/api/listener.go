package api

import (
	"container/list"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/mayfly-ca/mayfly/ca/policy"
)

const (
	// maxUnclaimed bounds the memory that unauthenticated connections can take. It must also leave room for
	// honest agents that all connect at once, and is about as many handshakes as fit in a client's timeout.
	maxUnclaimed = 8192
	// minUnclaimed is the room that always stays for new connections.
	minUnclaimed = 1024
	// maxClaimsPerKey is how many connections one key may keep from eviction.
	maxClaimsPerKey = 256

	// A new connection has a grace period in which others from its address cannot evict it.
	// The period grows with the room for unclaimed connections, which keeps the kernel's queue moving at one speed.
	gracePerConnection = 250 * time.Microsecond
	minGrace           = 500 * time.Millisecond // two round trips over a long distance
)

// A Listener shares a limited number of connections among callers.
//
// A connection starts unclaimed. The first caller to authenticate on it claims it, if that caller's share allows.
// A claimed connection is never evicted. When there is no room for a new connection, the address with the most
// unclaimed connections loses its oldest. The listener never turns the new connection away, because it may be an
// operator's, and only the handshake can tell.
type Listener struct {
	net.Listener

	maxOpen    int
	bytes      *rate.Limiter // the allowance that all connections share
	handshakes chan struct{} // a semaphore for the handshakes that are being computed
	shed       atomic.Int64
	// operatorHandshakes takes the place of an address's semaphore for handshakes that name an operator's key.
	operatorHandshakes chan struct{}

	mu        sync.Mutex // guards the fields below, and each conn's group, element and graceStart
	addresses map[netip.Prefix]*addressGroup
	claims    map[callerID]int
	unclaimed int
	claimed   int
}

// An addressGroup has the unclaimed connections from one address.
type addressGroup struct {
	network    netip.Prefix
	conns      list.List     // of *conn, oldest first
	handshakes chan struct{} // a semaphore for the address's handshakes that may ask for Listener.handshakes
}

func (g *addressGroup) oldest() *conn {
	return g.conns.Front().Value.(*conn) //nolint:forcetypeassert // Nothing else is stored there.
}

// networkOf returns what counts as one address. An IPv6 host is commonly given a whole /64.
func networkOf(address netip.Addr) netip.Prefix {
	address = address.Unmap()
	network, _ := address.Prefix(min(address.BitLen(), 64)) // An invalid address gives the zero prefix.
	return network
}

// NewListener limits inner to maxOpen connections.
func NewListener(inner net.Listener, maxOpen int) *Listener {
	return &Listener{
		Listener:           inner,
		maxOpen:            maxOpen,
		bytes:              rate.NewLimiter(sharedRate, sharedBurst),
		handshakes:         make(chan struct{}, runtime.GOMAXPROCS(0)),
		operatorHandshakes: make(chan struct{}, 1),
		addresses:          map[netip.Prefix]*addressGroup{},
		claims:             map[callerID]int{},
	}
}

// Open returns how many connections are open.
func (l *Listener) Open() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.claimed + l.unclaimed
}

// Shed returns how many connections were closed to make room for others.
func (l *Listener) Shed() int64 { return l.shed.Load() }

// Accept returns the next connection, and evicts another one if there is no room.
func (l *Listener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	var network netip.Prefix
	if tcp, ok := inner.RemoteAddr().(*net.TCPAddr); ok {
		network = networkOf(tcp.AddrPort().Addr())
	}
	c := newConn(inner, l)
	for {
		victim, wait := l.add(c, network)
		if victim != nil {
			l.shed.Add(1)
			_ = victim.Close()
		}
		if wait == 0 {
			return c, nil
		}
		// Look again soon, as a connection may be claimed or closed in the meantime.
		time.Sleep(min(wait, 5*time.Millisecond))
	}
}

// add registers c, and returns the connection to close in its place, if any.
// If that connection is still in its grace period, add changes nothing and returns how long to wait.
func (l *Listener) add(c *conn, network netip.Prefix) (victim *conn, wait time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if room := min(maxUnclaimed, l.maxOpen-l.claimed); l.unclaimed >= room {
		largest := l.largestGroup()
		victim = largest.oldest()
		grace := max(minGrace, time.Duration(room)*gracePerConnection)
		if wait := grace - time.Since(victim.graceStart); wait > 0 && largest.network == network {
			return nil, wait
		}
		l.leaveGroup(victim)
	}
	group := l.addresses[network]
	if group == nil {
		group = &addressGroup{network: network, handshakes: make(chan struct{}, cap(l.handshakes))}
		l.addresses[network] = group
	}
	c.group = group
	c.element = group.conns.PushBack(c)
	c.graceStart = time.Now()
	l.unclaimed++
	return victim, 0
}

// largestGroup returns the address with the most unclaimed connections or, in a tie, the address with the oldest.
// The caller holds l.mu.
func (l *Listener) largestGroup() *addressGroup {
	var largest *addressGroup
	for _, group := range l.addresses {
		switch {
		case largest == nil, group.conns.Len() > largest.conns.Len():
			largest = group
		case group.conns.Len() == largest.conns.Len():
			if group.oldest().graceStart.Before(largest.oldest().graceStart) {
				largest = group
			}
		}
	}
	return largest
}

// leaveGroup stops counting c as unclaimed. The caller holds l.mu.
func (l *Listener) leaveGroup(c *conn) {
	c.group.conns.Remove(c.element)
	if c.group.conns.Len() == 0 {
		delete(l.addresses, c.group.network)
	}
	c.element = nil
	l.unclaimed--
}

// claimLimit returns the number of claimed connections at which a role may claim no more.
// Some room always stays unclaimed for new connections. Of the rest, one reserve is only for operators,
// and another is for operators and guards.
func (l *Listener) claimLimit(role policy.Role) int {
	limit := l.maxOpen - max(1, min(minUnclaimed, l.maxOpen/4))
	reserve := max(1, l.maxOpen/64)
	switch role {
	case policy.RoleOperator:
		return limit
	case policy.RoleGuard:
		return limit - reserve
	default:
		return limit - 2*reserve
	}
}

// claim keeps c from eviction, if the caller's share allows. Otherwise c stays unclaimed, and is served all the same.
func (l *Listener) claim(c *conn, who callerID) {
	if c.claimant.Load() != nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	share := max(1, min(maxClaimsPerKey, l.maxOpen/8))
	if c.element == nil || l.claims[who] >= share || l.claimed >= l.claimLimit(who.role) {
		return
	}
	l.leaveGroup(c)
	l.claims[who]++
	l.claimed++
	c.claimant.Store(new(who))
}

// restartGrace gives an unclaimed connection its whole grace period again.
func (l *Listener) restartGrace(c *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.element != nil {
		c.graceStart = time.Now()
		c.group.conns.MoveToBack(c.element)
	}
}

// remove forgets a connection that is closed.
func (l *Listener) remove(c *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.element != nil {
		l.leaveGroup(c)
	}
	if who := c.claimant.Swap(nil); who != nil {
		l.claimed--
		if l.claims[*who]--; l.claims[*who] == 0 {
			delete(l.claims, *who)
		}
	}
}
