package client

import (
	"cmp"
	"context"
	"crypto/x509"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	"github.com/mayfly-ca/mayfly/internal/protocol/follow"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// DefaultMaxStale is how long a guard trusts its feed without a message from the CA.
const DefaultMaxStale = time.Minute

// reportRetry is the pause before a report that did not reach the CA is sent again.
const reportRetry = 500 * time.Millisecond

// A Guard follows one destination's roots and revocations, for a server of that
// destination. A Go server uses [Guard.TLSConfig] and [Guard.Middleware].
type Guard struct {
	client   *Client
	maxStale time.Duration

	state atomic.Pointer[State]
	feed  follow.Status

	mu            sync.Mutex // It guards report.
	report        *pb.Report
	reportChanged chan struct{} // It holds a value while report has a change that is not yet being sent.
}

// Guard starts following the feed, for a client whose key was enrolled with a guard's token. It returns once it has
// the feed, and goes on until the client is closed. When the guard has not heard from the CA for maxStale,
// it refuses every certificate. A maxStale of 0 means [DefaultMaxStale].
func (c *Client) Guard(ctx context.Context, maxStale time.Duration) (*Guard, error) {
	g := &Guard{
		client:        c,
		maxStale:      cmp.Or(maxStale, DefaultMaxStale),
		report:        &pb.Report{},
		reportChanged: make(chan struct{}, 1),
	}
	if g.maxStale < 2*protocol.Heartbeat {
		return nil, ca.Errorf(ca.BadRequest, "a feed would be stale between two heartbeats").
			WithHint("allow %s or more", 2*protocol.Heartbeat)
	}
	empty := &State{Replaced: make(chan struct{})}
	g.state.Store(empty)
	reader := &feedReader{guard: g, revocations: newRevocations()}
	source := follow.Source[*pb.FollowResponse]{
		Open:       reader.open,
		Handle:     reader.handle,
		Ready:      empty.Replaced,
		MaxSilence: missedBeats * protocol.Heartbeat,
	}
	if err := follow.Start(ctx, c.life, source, &g.feed); err != nil {
		return nil, err
	}
	go g.sendReports(c.life)
	return g, nil
}

// State returns the latest valid state that the CA has sent.
func (g *Guard) State() *State { return g.state.Load() }

// Err returns why the feed is broken just now, or nil.
func (g *Guard) Err() error { return g.feed.Err() }

// Check says whether a client certificate, whose chain TLS has verified, may be
// served now. Call it for each request, because a connection outlasts its handshake.
func (g *Guard) Check(cert *x509.Certificate) error {
	now := time.Now()
	s := g.State()
	destination := s.GetDestination().GetName()
	switch age := now.Sub(g.feed.Confirmed()); {
	case age.Abs() > g.maxStale:
		const problem = "the guard has not heard from the CA for %s, and cannot know what is revoked"
		return ca.Errorf(ca.FeedStale, problem, age.Round(time.Second)).
			WithHint("an operator must bring the CA back, or check the guard's connection to it")
	case !slices.Equal(cert.Subject.OrganizationalUnit, []string{destination}):
		return ca.Errorf(ca.NotGranted, "the certificate is for another destination").
			WithHint("ask for %s", destination)
	case now.After(cert.NotAfter) || now.Before(cert.NotBefore):
		return protocol.ExpiredCertificate()
	case s.IsRevoked(cert.SerialNumber.Text(16)):
		return protocol.RevokedCertificate()
	default:
		return nil
	}
}

// Report changes what the guard tells the CA about its server. Rotations and
// revocations rely on the report, so report only what you have observed.
func (g *Guard) Report(change func(*pb.Report)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	before := proto.CloneOf(g.report)
	change(g.report)
	if !proto.Equal(before, g.report) {
		g.notify()
	}
}

func (g *Guard) notify() {
	select {
	case g.reportChanged <- struct{}{}:
	default:
	}
}

// sendReports sends each change of the report until the CA has it. It also repeats
// the report periodically, to show that the guard is alive.
func (g *Guard) sendReports(ctx context.Context) {
	for wait := protocol.ReportEvery; ; {
		select {
		case <-g.reportChanged:
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
		g.mu.Lock()
		report := proto.CloneOf(g.report)
		g.mu.Unlock()
		call, cancel := context.WithTimeout(ctx, fetchTimeout)
		_, err := g.client.API.Acknowledge(call, &pb.AcknowledgeRequest{Report: report})
		cancel()
		wait = protocol.ReportEvery
		if err != nil && !ca.ReasonOf(err).Refusal() {
			wait = reportRetry
		}
	}
}

// Each calls f with the current State and each later one, until the client is closed.
func (g *Guard) Each(f func(*State)) {
	for {
		s := g.State()
		f(s)
		select {
		case <-s.Replaced:
		case <-g.client.life.Done():
			return
		}
	}
}
