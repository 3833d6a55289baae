// Package broker lets an agent use credentials that it never holds.
//
// A [Broker] has the session's key, and keeps each credential in memory. The agent is assumed to be hostile:
// it picks a destination by name, and the address, the port and the server's identity all come from the CA.
//
// The core follows the session's state (broker.go, state.go), finds the route to a destination (lookup.go),
// caches credentials (cache.go), and cuts off what is in flight when the session loses its access (inflight.go).
// Start at [Open], and then follow one request through http_exchange.go.
//
// Each protocol in which the agent speaks to the broker is a subpackage, and one file here connects it to the core:
//
//	proxy       the HTTP proxy               http_proxy.go
//	sshagent    the ssh-agent                ssh_agent.go
//	tunnel      TCP and PostgreSQL tunnels   tunnel.go
//	toolconfig  settings for ssh and psql    endpoints_config.go
//
// [Endpoints] serves these where ordinary tools find them. The subpackage mcptools offers the core to a model
// instead, through [Broker.ExchangeWith] and [Broker.WithSSH].
package broker

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	"github.com/mayfly-ca/mayfly/internal/protocol/follow"
	"github.com/mayfly-ca/mayfly/internal/renew"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// A watch that is quiet for maxSilence is on a dead connection.
const maxSilence = 3 * protocol.WatchBeat

// A Broker acts for one session. It is safe for concurrent use.
type Broker struct {
	ca   *client.Client
	log  *slog.Logger
	life context.Context //nolint:containedctx // It ends renewals and connections.

	// Only the goroutine that watches the session writes these three.
	state        atomic.Pointer[sessionState]
	watch        follow.Status
	loggedOutage time.Time // the time of the CA's last message before the outage that was last logged

	mu       sync.Mutex // It guards the maps below.
	cache    map[cacheKey]*cacheEntry
	prepared map[string]Request // by destination, for the tools that cannot give a reason or parameters
	inFlight map[*operation]bool
	released map[cacheKey][]*credential // single-use credentials that were claimed and then served nothing
	attempts map[cacheKey]*attempt      // calls to the CA whose reply may have been lost
}

// Open returns once the CA has said what the session may do. The broker then follows each change until ctx ends.
func Open(ctx context.Context, c *client.Client, log *slog.Logger) (*Broker, error) {
	b := &Broker{
		ca:       c,
		log:      log,
		life:     ctx,
		cache:    map[cacheKey]*cacheEntry{},
		prepared: map[string]Request{},
		inFlight: map[*operation]bool{},
		released: map[cacheKey][]*credential{},
		attempts: map[cacheKey]*attempt{},
	}
	empty := &sessionState{replaced: make(chan struct{})}
	b.state.Store(empty)
	source := follow.Source[*pb.WatchSessionResponse]{
		Open: func(ctx context.Context) (follow.Stream[*pb.WatchSessionResponse], error) {
			return c.API.WatchSession(ctx, &pb.WatchSessionRequest{})
		},
		Handle:     b.handleWatch,
		Ready:      empty.replaced,
		MaxSilence: maxSilence,
		Retry:      b.retryWatch,
	}
	// If ctx ends, so does the first stream, and its error has a reason.
	if err := follow.Start(context.WithoutCancel(ctx), ctx, source, &b.watch); err != nil {
		return nil, err
	}
	go b.sweepPeriodically()
	return b, nil
}

// Session returns the session as the CA last described it.
func (b *Broker) Session() *pb.Session { return b.state.Load().session }

// handleWatch applies a new state, or a heartbeat that confirms the current state.
func (b *Broker) handleWatch(message *pb.WatchSessionResponse) error {
	b.watch.Confirm(time.Now())
	if update := message.GetStanding(); update != nil {
		b.replaceState(b.state.Load().next(update))
	}
	return nil
}

// retryWatch reports whether to watch again after a failure. Only a refusal by the CA ends the session.
func (b *Broker) retryWatch(err error) bool {
	if renew.Refused(err) {
		b.log.Warn("the session is over, and its connections are closed", "reason", ca.ReasonOf(err), "problem", err)
		b.replaceState(&sessionState{session: b.Session(), ended: err, replaced: make(chan struct{})})
		return false
	}
	if confirmed := b.watch.Confirmed(); !confirmed.Equal(b.loggedOutage) {
		b.log.Info("the CA is away; credentials last until they expire", "problem", err)
		b.loggedOutage = confirmed
	}
	return true
}

func (b *Broker) replaceState(next *sessionState) {
	close(b.state.Swap(next).replaced)
	b.sweep()
}
