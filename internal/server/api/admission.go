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
	// maxCalls is the size of each pool of calls under way. Most of those calls are waiting for a commit.
	maxCalls = 4096
	// ownCalls is how many calls a connection may have under way before they are authenticated, whatever others do.
	ownCalls = 4
	// maxStreamsPerKey is as many as a key may claim connections, since a broker has one of each.
	maxStreamsPerKey = maxClaimsPerKey
	// maxPublicStreams is for health watches and reflection on one connection.
	maxPublicStreams = 4
)

// A holder is an authenticated caller, to which connections and calls are charged.
type holder struct {
	role policy.Role
	id   string // the fingerprint of its key, or else the name that its issuer's token gives it
}

func holderOf(caller *engine.Caller) holder {
	if caller.Key == "" {
		return holder{caller.Role, caller.String()}
	}
	return holder{caller.Role, caller.Key}
}

func (h *holder) isOperator() bool { return h != nil && h.role == policy.RoleOperator }

// A tally counts what each of many takers has under way.
type tally[K comparable] struct {
	mu    sync.Mutex
	held  map[K]int
	total int
}

// take counts one more for taker, if allowed agrees. It returns the function that gives it back, or nil.
func (t *tally[K]) take(taker K, allowed func(held, total int) bool) (release func()) {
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

func (t *tally[K]) count() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.total
}

// withinCallShare lets a taker hold no more calls than it leaves free.
// One taker therefore gets half of a pool at most, while many small ones can fill the pool.
func withinCallShare(held, total int) bool { return held < maxCalls-total }

func withinStreamShare(held, _ int) bool { return held < maxStreamsPerKey }

// admission sheds the calls that would only wait. The pools are separate so
// that strangers cannot crowd out sessions, nor sessions guards. Operators need no place in any pool.
type admission struct {
	unidentified tally[netip.Prefix] // calls that are not authenticated, beyond their connection's ownCalls
	calls        tally[holder]
	guardCalls   tally[holder]
	streams      tally[holder]
}

// A ticket is one call's place. The call has it from before its request is read until its reply is sent.
type ticket struct {
	conn    *conn
	stream  bool
	byKey   bool    // whether the call goes by the key of the TLS handshake, and not by a token
	holder  *holder // nil until the call is charged to a caller
	release func()
}

type ticketKey struct{}

func (t *ticket) leave() { t.release() }

// admit returns a ticket for a call of which only the headers have arrived, and a context that carries the ticket.
func (s *service) admit(ctx context.Context, stream bool) (context.Context, *ticket, error) {
	t := &ticket{conn: connOf(ctx), stream: stream, byKey: !hasToken(ctx), release: func() {}}
	var err error
	if who := s.keyHolder(ctx, t); who != nil {
		err = s.admission.charge(t, *who)
	} else {
		err = s.admission.chargeUnidentified(t, s.origin(ctx))
	}
	return context.WithValue(ctx, ticketKey{}, t), t, err
}

func hasToken(ctx context.Context) bool {
	return len(metadata.ValueFromIncomingContext(ctx, "authorization")) > 0 ||
		len(metadata.ValueFromIncomingContext(ctx, accessHeader)) > 0
}

// keyHolder returns whose call this is, if that is known without asking the store. The answer
// only says whose share to use: the gate still authenticates every call.
func (s *service) keyHolder(ctx context.Context, t *ticket) *holder {
	if !t.byKey {
		return nil
	}
	if who := t.conn.keyHolder.Load(); who != nil {
		return who
	}
	cert := clientCertificate(ctx)
	if cert == nil {
		return nil
	}
	if key := ca.Fingerprint(cert.RawSubjectPublicKeyInfo); s.ca.IsOperator(key) {
		t.identifyConn(holder{policy.RoleOperator, key})
	}
	return t.conn.keyHolder.Load()
}

// identifyConn notes that who has authenticated on the ticket's connection.
func (t *ticket) identifyConn(who holder) {
	t.conn.listener.claim(t.conn, who)
	if known := t.conn.keyHolder.Load(); t.byKey && (known == nil || *known != who) {
		t.conn.keyHolder.Store(new(who))
	}
}

// authenticated moves a call into its caller's share, unless it is there already.
func (a *admission) authenticated(ctx context.Context, caller *engine.Caller) error {
	t, ok := ctx.Value(ticketKey{}).(*ticket)
	if !ok {
		return nil
	}
	who := holderOf(caller)
	t.identifyConn(who)
	if t.holder != nil && *t.holder == who {
		return nil
	}
	return a.charge(t, who)
}

// charge gives t a place in who's share, and gives up the place that t had.
func (a *admission) charge(t *ticket, who holder) error {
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
	t.leave()
	t.holder, t.release = &who, release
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
