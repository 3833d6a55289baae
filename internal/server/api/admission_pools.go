package api

import (
	"context"
	"net/netip"
	"sync"

	"google.golang.org/grpc/metadata"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
)

const (
	// maxCalls is the size of each pool of calls in progress. Most of those calls are waiting for a commit.
	maxCalls = 4096
	// ownCalls is how many unauthenticated calls a connection may always have in progress, however full the pools are.
	ownCalls = 4
	// maxStreamsPerKey equals the limit on a key's connections, because a broker has one stream per connection.
	maxStreamsPerKey = maxClaimsPerKey
	// maxPublicStreams limits the health watches and reflection on one connection.
	maxPublicStreams = 4
)

// A callerID identifies an authenticated caller, to which connections and calls are charged.
type callerID struct {
	role policy.Role
	id   string // the fingerprint of the caller's key or, for a caller with an OIDC token, its name
}

func idOf(caller *engine.Caller) callerID {
	if caller.Key == "" {
		return callerID{role: caller.Role, id: caller.String()}
	}
	return callerID{role: caller.Role, id: caller.Key}
}

func (h *callerID) isOperator() bool { return h != nil && h.role == policy.RoleOperator }

// A counter counts the calls in progress for each caller or address.
type counter[K comparable] struct {
	mu    sync.Mutex
	held  map[K]int
	total int
}

// take counts one more call for taker, and returns the function that ends the call. It returns nil if allowed refuses.
func (t *counter[K]) take(taker K, allowed func(held, total int) bool) (release func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !allowed(t.held[taker], t.total) {
		return nil
	}
	if t.held == nil {
		t.held = map[K]int{}
	}
	t.held[taker]++
	t.total++
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.total--
		if t.held[taker]--; t.held[taker] == 0 {
			delete(t.held, taker)
		}
	}
}

func (t *counter[K]) count() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.total
}

// withinCallShare lets a taker hold no more calls than it leaves free.
// One taker therefore gets half of a pool at most, while many small ones can fill the pool.
func withinCallShare(held, total int) bool { return held < maxCalls-total }

func withinStreamShare(held, _ int) bool { return held < maxStreamsPerKey }

// admission sheds the calls that the CA could only queue. The pools are separate so that unauthenticated clients
// cannot crowd out sessions, and sessions cannot crowd out guards. Operators' calls are never shed.
type admission struct {
	unidentified counter[netip.Prefix] // calls that are not authenticated, beyond their connection's ownCalls
	calls        counter[callerID]
	guardCalls   counter[callerID]
	streams      counter[callerID]
}

// A ticket is one call's place in a pool, held from before its request is read until its reply is sent.
type ticket struct {
	conn    *conn
	stream  bool
	byKey   bool      // whether the call authenticates with the key of the TLS handshake, and not with a token
	caller  *callerID // nil until the call is charged to a caller
	release func()
}

type ticketKey struct{}

func (t *ticket) done() { t.release() }

// admit returns a ticket for a call of which only the headers have arrived, and a context that carries the ticket.
func (s *service) admit(ctx context.Context, stream bool) (context.Context, *ticket, error) {
	t := &ticket{conn: connOf(ctx), stream: stream, byKey: !hasToken(ctx), release: func() {}}
	var err error
	if who := s.keyOwner(ctx, t); who != nil {
		err = s.admission.charge(t, *who)
	} else {
		err = s.admission.chargeUnidentified(t, s.clientAddress(ctx))
	}
	return context.WithValue(ctx, ticketKey{}, t), t, err
}

func hasToken(ctx context.Context) bool {
	return len(metadata.ValueFromIncomingContext(ctx, "authorization")) > 0 ||
		len(metadata.ValueFromIncomingContext(ctx, accessHeader)) > 0
}

// keyOwner returns the caller that owns the connection's TLS key, if that is known without asking the store. The
// answer only says whose share to charge: the interceptor still authenticates every call.
func (s *service) keyOwner(ctx context.Context, t *ticket) *callerID {
	if !t.byKey {
		return nil
	}
	if who := t.conn.keyOwner.Load(); who != nil {
		return who
	}
	cert := clientCertificate(ctx)
	if cert == nil {
		return nil
	}
	if key := ca.Fingerprint(cert.RawSubjectPublicKeyInfo); s.ca.IsOperator(key) {
		t.identifyConn(callerID{role: policy.RoleOperator, id: key})
	}
	return t.conn.keyOwner.Load()
}

// identifyConn records that a caller has authenticated on the ticket's connection.
func (t *ticket) identifyConn(who callerID) {
	t.conn.listener.claim(t.conn, who)
	if known := t.conn.keyOwner.Load(); t.byKey && (known == nil || *known != who) {
		t.conn.keyOwner.Store(new(who))
	}
}

// authenticated moves a call into its caller's share, unless it is there already.
func (a *admission) authenticated(ctx context.Context, caller *engine.Caller) error {
	t, ok := ctx.Value(ticketKey{}).(*ticket)
	if !ok {
		return nil
	}
	who := idOf(caller)
	t.identifyConn(who)
	if t.caller != nil && *t.caller == who {
		return nil
	}
	return a.charge(t, who)
}

// charge moves a ticket into a caller's share, and releases the ticket's earlier place.
func (a *admission) charge(t *ticket, who callerID) error {
	var release func()
	switch {
	case who.isOperator():
		release = func() {}
	case t.stream:
		release = a.streams.take(who, withinStreamShare)
	case who.role == policy.RoleGuard:
		release = a.guardCalls.take(who, withinCallShare)
	default:
		release = a.calls.take(who, withinCallShare)
	}
	if release == nil && t.stream {
		return ca.Errorf(ca.Overloaded, "this caller has %d streams open, which is the limit", maxStreamsPerKey).
			WithRetry(0, ", after closing one of them")
	}
	if release == nil {
		return errOverloaded("this caller")
	}
	t.done()
	t.caller = &who
	t.release = release
	return nil
}

func (a *admission) chargeUnidentified(t *ticket, from netip.Addr) error {
	if t.conn.unidentified.Add(1) <= ownCalls {
		t.release = func() { t.conn.unidentified.Add(-1) }
		return nil
	}
	t.conn.unidentified.Add(-1)
	release := a.unidentified.take(networkOf(from), withinCallShare)
	if release == nil {
		return errOverloaded("this address")
	}
	t.release = release
	return nil
}

func errOverloaded(taker string) error {
	return ca.Errorf(ca.Overloaded, "the CA has as many calls under way as it takes from %s", taker).
		WithRetry(0, ", or ask another replica")
}
