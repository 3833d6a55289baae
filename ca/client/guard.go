package client

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
	"google.golang.org/protobuf/proto"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// DefaultMaxStale is how long a guard trusts its feed without word from the CA.
const DefaultMaxStale = time.Minute

const (
	reconnectEvery = 250 * time.Millisecond
	// A feed that misses this many heartbeats is on a dead connection.
	missedBeats = 5
)

// A Guard follows one destination's roots and revocations, for a server of that
// destination. A Go server uses [Guard.TLSConfig] and [Guard.Middleware].
type Guard struct {
	client   *Client
	maxStale time.Duration

	state atomic.Pointer[State]
	heard atomic.Int64          // when the CA last vouched for state, in Unix nanoseconds
	err   atomic.Pointer[error] // why the feed is broken, if it is

	revocations *revocations

	mu       sync.Mutex
	report   *pb.Report
	reported chan struct{} // holds one token while report is news to the CA
}

// A State is one version of a guard's feed, with every revocation so far. It does not change,
// but that IsRevoked may know of later revocations too.
type State struct {
	*pb.Feed // Its revoked serials may be patterns, which IsRevoked understands.
	// Replaced is closed when there is a newer State.
	Replaced chan struct{}

	revoked *protocol.SerialSet
	roots   *x509.CertPool
}

// IsRevoked reports whether the serial, in the ledger's form, is revoked.
func (s *State) IsRevoked(serial string) bool { return s.revoked.Has(serial) }

// Generations returns those of the roots.
func (s *State) Generations() (list []int32) {
	for _, r := range s.GetRoots() {
		list = append(list, r.GetGeneration())
	}
	return list
}

// Guard starts following, for a client whose key was enrolled with a guard's
// token, and returns once it has the feed. It goes on until the client is
// closed. When it has not heard from the CA for maxStale, or if that is 0 for
// [DefaultMaxStale], it refuses every certificate.
func (c *Client) Guard(ctx context.Context, maxStale time.Duration) (*Guard, error) {
	g := &Guard{client: c, maxStale: cmp.Or(maxStale, DefaultMaxStale), revocations: newRevocations(), report: &pb.Report{}, reported: make(chan struct{}, 1)}
	if g.maxStale < 2*protocol.Heartbeat {
		return nil, ca.Errorf(ca.BadRequest, "a feed would be stale between two heartbeats").WithHint("allow %s or more", 2*protocol.Heartbeat)
	}
	first, started := &State{Replaced: make(chan struct{})}, make(chan error, 1)
	g.state.Store(first)
	life, stop := context.WithCancel(c.life)
	go func() {
		defer stop()
		for life.Err() == nil {
			err := g.follow(life)
			g.err.Store(&err)
			if g.State() == first {
				started <- err
				return
			}
			time.Sleep(reconnectEvery)
		}
	}()
	select {
	case <-first.Replaced:
		go g.sendReports(life)
		return g, nil
	case err := <-started:
		return nil, err
	case <-ctx.Done():
		stop()
		return nil, ctx.Err()
	}
}

// follow reads one stream until it breaks.
func (g *Guard) follow(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(missedBeats*protocol.Heartbeat, cancel)
	defer silence.Stop()
	stream, err := g.client.API.Follow(ctx, &pb.FollowRequest{Incremental: true, Revision: g.State().GetRevision()})
	if err != nil {
		return err
	}
	var (
		settings *State // the roots and names that this stream has sent
		current  bool   // it has sent every revocation too, so that a heartbeat vouches for the state
	)
	for {
		message, err := stream.Recv()
		if err != nil {
			return err
		}
		silence.Reset(missedBeats * protocol.Heartbeat)
		now, feed := time.Now(), message.GetFeed()
		if feed != nil {
			g.revocations.add(feed, now)
			current = !feed.GetMore()
			if feed.GetDestination() != nil || settings == nil {
				if settings, err = newState(feed); err != nil {
					return err // The last good state stays, and ages.
				}
			}
		}
		if !current {
			continue
		}
		// The state comes first, so that an old one never passes for fresh.
		old := g.State()
		if swept := g.revocations.sweep(now); swept || feed != nil {
			g.state.Store(settings.with(g.revocations, cmp.Or(feed, old.Feed).GetRevision()))
		}
		g.err.Store(nil)
		g.heard.Store(now.UnixNano())
		if old != g.State() {
			close(old.Replaced)
		}
	}
}

// with returns a State that has the roots and names of s.
func (s *State) with(r *revocations, revision int64) *State {
	feed := &pb.Feed{
		Destination: s.GetDestination(), Hosts: s.GetHosts(), Logins: s.GetLogins(),
		Roots: s.GetRoots(), HostGeneration: s.GetHostGeneration(),
		Revoked: slices.Clip(r.list), Revision: revision,
	}
	return &State{Feed: feed, Replaced: make(chan struct{}), revoked: r.set, roots: s.roots}
}

// newState takes a feed's roots only if every one is whole, and there is one.
func newState(feed *pb.Feed) (*State, error) {
	s := &State{Feed: feed, roots: x509.NewCertPool()}
	whole := len(feed.GetRoots()) > 0 && protocol.ValidName(feed.GetDestination().GetName())
	for _, r := range feed.GetRoots() {
		if feed.GetDestination().GetKind() == "ssh" {
			_, _, _, _, err := ssh.ParseAuthorizedKey([]byte(r.GetText()))
			whole = whole && err == nil
		} else {
			whole = whole && s.roots.AppendCertsFromPEM([]byte(r.GetText()))
		}
		whole = whole && strings.HasSuffix(r.GetText(), "\n")
	}
	if !whole {
		return nil, errors.New("the CA sent a feed whose roots are missing or broken")
	}
	return s, nil
}

// State returns the last good feed.
func (g *Guard) State() *State { return g.state.Load() }

// Err returns why the feed is broken just now, or nil.
func (g *Guard) Err() error {
	if err := g.err.Load(); err != nil {
		return *err
	}
	return nil
}

// Check says whether a client certificate, whose chain TLS has verified, may be
// served now. Call it for each request: a connection outlasts a handshake.
func (g *Guard) Check(cert *x509.Certificate) error {
	now, s := time.Now(), g.State()
	switch age := now.Sub(time.Unix(0, g.heard.Load())); {
	case age.Abs() > g.maxStale:
		return ca.Errorf(ca.FeedStale, "the guard has not heard from the CA for %s, and cannot know what is revoked", age.Round(time.Second)).
			WithHint("an operator must bring the CA back, or see to the guard")
	case !slices.Equal(cert.Subject.OrganizationalUnit, []string{s.GetDestination().GetName()}):
		return ca.Errorf(ca.NotGranted, "the certificate is for another destination").WithHint("ask for %s", s.GetDestination().GetName())
	case now.After(cert.NotAfter) || now.Before(cert.NotBefore):
		return protocol.ExpiredCertificate()
	case s.IsRevoked(cert.SerialNumber.Text(16)):
		return protocol.RevokedCertificate()
	default:
		return nil
	}
}

// Report changes what the guard tells the CA of its server. Rotations and
// revocations rest on that, so report only what you have seen to be so.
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
	case g.reported <- struct{}{}:
	default:
	}
}

// sendReports sends each change until the CA has it, and the same again now and
// then as a sign of life.
func (g *Guard) sendReports(ctx context.Context) {
	for wait := protocol.ReportEvery; ; {
		select {
		case <-g.reported:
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
			wait = 2 * reconnectEvery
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
