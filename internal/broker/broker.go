// Package broker lets an agent use credentials that it never holds.
//
// A [Broker] has the session's key, and keeps each credential in memory. The
// agent reaches it through an HTTP proxy, tunnels and an ssh-agent, which a
// [Site] puts where ordinary tools find them. The agent is taken to be hostile:
// it picks a destination by name, and the address, the port and the server's
// identity all come from the CA.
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
	"github.com/mayfly-ca/mayfly/internal/renew"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const (
	reconnectEvery = 250 * time.Millisecond
	// A watch that is quiet for this long is on a dead connection.
	maxSilence = 3 * protocol.WatchBeat
)

// A Broker acts for one session. It is safe for concurrent use.
type Broker struct {
	ca   *client.Client
	log  *slog.Logger
	life context.Context //nolint:containedctx // It ends renewals and connections.

	standing atomic.Pointer[standing] // replaced only by follow
	heard    atomic.Int64             // when the CA last vouched for it, in Unix nanoseconds

	mu       sync.Mutex
	keepers  map[request]*keeper
	prepared map[string]Request // by destination, for the tools that cannot give any
	uses     map[*use]bool
	released map[request][]*credential // single-use credentials that were claimed and then served nothing
	attempts map[request]*attempt      // calls to the CA whose reply may have been lost
}

// Open returns once the CA has said what the session may do. The broker then
// follows that until ctx ends.
func Open(ctx context.Context, c *client.Client, log *slog.Logger) (*Broker, error) {
	b := &Broker{
		ca: c, log: log, life: ctx, keepers: map[request]*keeper{}, prepared: map[string]Request{}, uses: map[*use]bool{},
		released: map[request][]*credential{}, attempts: map[request]*attempt{},
	}
	first, failed := &standing{replaced: make(chan struct{})}, make(chan error, 1)
	b.standing.Store(first)
	go func() {
		if err := b.watch(); b.standing.Load() == first {
			failed <- err
		} else {
			b.follow(err)
		}
	}()
	select {
	case <-first.replaced:
		go b.keepReviewing()
		return b, nil
	case err := <-failed:
		return nil, err
	}
}

// Session returns the session as the CA last described it.
func (b *Broker) Session() *pb.Session { return b.standing.Load().session }

// follow watches again after each failure, until the CA says that the session is over.
func (b *Broker) follow(err error) {
	for told := int64(0); b.life.Err() == nil; err = b.watch() {
		if renew.Refused(err) {
			b.log.Warn("the session is over, and its connections are closed", "reason", ca.ReasonOf(err), "problem", err)
			b.replace(&standing{session: b.Session(), over: err, replaced: make(chan struct{})})
			return
		}
		if heard := b.heard.Load(); heard != told {
			b.log.Info("the CA is away; credentials last until they expire", "problem", err)
			told = heard
		}
		time.Sleep(reconnectEvery)
	}
}

// watch reads one stream until it breaks.
func (b *Broker) watch() error {
	ctx, cancel := context.WithCancel(b.life)
	defer cancel()
	silence := time.AfterFunc(maxSilence, cancel)
	defer silence.Stop()
	stream, err := b.ca.API.WatchSession(ctx, &pb.WatchSessionRequest{})
	for err == nil {
		var message *pb.WatchSessionResponse
		if message, err = stream.Recv(); err != nil {
			break
		}
		silence.Reset(maxSilence)
		b.heard.Store(time.Now().UnixNano())
		if message.GetStanding() != nil {
			b.replace(b.standing.Load().next(message.GetStanding()))
		}
	}
	return err
}

func (b *Broker) replace(next *standing) {
	close(b.standing.Swap(next).replaced)
	b.review()
}
