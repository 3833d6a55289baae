// Package guard runs beside an unmodified server, such as nginx or sshd. It keeps the server's roots, revocations and
// host certificate current, and confirms to the CA only what it has observed the server to use.
//
// Start reading at [Run], which starts these jobs:
//   - reconcile.go writes the roots and the host certificate, reloads the server, and reports to the CA. It observes
//     the server through tls.go or sshd.go, and checks the server's configuration in the files named after the server.
//   - krl.go writes the revocation list that sshd reads at each login.
//   - socket.go answers nginx, which asks about the client's certificate at each request. This is how a revocation
//     reaches nginx: [client.Guard] receives the revoked serials from the CA, and the next request is refused.
//   - command.go answers the command wrapper, [Exec], which sshd runs as a separate process for each command.
package guard

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/plumbing/sleep"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const (
	retryEvery = time.Second
	// callTimeout limits one call to the CA, to the server or to a helper program.
	callTimeout = 10 * time.Second
)

type guard struct {
	*client.Guard // follows the CA's feed of roots and revocations, and sends the reports
	Options
	Files

	api      pb.MayflyServiceClient
	log      *slog.Logger
	isSSH    bool      // the server is sshd; otherwise it speaks TLS
	testCert *testCert // nil unless the guard answers nginx's checks
	keyGID   int       // the id of KeyGroup

	// Only reconcileLoop's goroutine uses these fields.
	lastLoginCheck  loginCheck
	hbaChecked      bool      // PostgreSQL's pg_hba.conf has passed its test
	warnNginxConfig sync.Once // warns that nginx's configuration cannot be read
}

// Run guards a server until ctx ends. While the CA is unreachable, the guard's files stay as they are.
func Run(ctx context.Context, c *client.Client, opts Options, log *slog.Logger) error {
	g, err := newGuard(ctx, c, opts, log)
	if err != nil {
		return err
	}
	destination := g.State().GetDestination().GetName()
	if err := os.MkdirAll(g.Dir, 0o755); err != nil { //nolint:gosec // Servers and their users must reach the files.
		return err
	}
	lock, err := lockFiles(g.Dir, destination)
	if err != nil {
		return err
	}
	defer lock.Close()

	group, ctx := errgroup.WithContext(ctx)
	if g.isSSH || g.AnswerChecks {
		if err := g.serveSocket(ctx, group); err != nil {
			return err
		}
	}
	// The revocation list has a goroutine of its own, so that a revocation never waits for a reload.
	if g.isSSH {
		group.Go(func() error { g.revocationListLoop(ctx); return nil })
	}
	group.Go(func() error { g.reconcileLoop(ctx); return nil })
	group.Go(func() error { return g.monitorFeed(ctx) })
	log.InfoContext(ctx, "guarding", "destination", destination, "roots", g.Roots)
	return group.Wait()
}

// newGuard learns from the CA which destination it guards, and checks that the options suit that destination.
func newGuard(ctx context.Context, c *client.Client, opts Options, log *slog.Logger) (_ *guard, err error) {
	g := &guard{Options: opts, api: c.API, log: log}
	if g.Dir, err = filepath.Abs(g.Dir); err != nil {
		return nil, err
	}
	if g.Guard, err = connect(ctx, c, opts.MaxStale, log); err != nil {
		return nil, err
	}
	d := g.State().GetDestination()
	if _, err := pki.Kind(d.GetKind()).Profile(); err != nil {
		return nil, err
	}
	g.Files = FilesIn(g.Dir, d)
	g.isSSH = servedBySSHD(d)
	if err := g.check(d); err != nil {
		return nil, err
	}
	if g.KeyGroup != "" {
		if g.keyGID, err = lookUpGroup(g.KeyGroup); err != nil {
			return nil, err
		}
	}
	if g.AnswerChecks {
		if g.testCert, err = newTestCert(d.GetName()); err != nil {
			return nil, err
		}
	}
	return g, nil
}

// servedBySSHD reports whether the destination's guarded servers speak SSH and not TLS.
func servedBySSHD(d *pb.Destination) bool {
	traits := pki.Kind(d.GetKind()).Traits()
	return traits.Guarded && !traits.ServerTLS
}

// connect opens the feed. It waits for a CA that is unreachable, because the host may boot before the CA does.
func connect(ctx context.Context, c *client.Client, maxStale time.Duration, log *slog.Logger) (*client.Guard, error) {
	for attempt := 0; ; attempt++ {
		g, err := c.Guard(ctx, maxStale)
		if ca.ReasonOf(err) == ca.Forbidden {
			return nil, ca.Errorf(ca.Forbidden, "this home is not a guard's").
				WithHint("enrol a new one with the token that `mayfly guard add` prints")
		}
		if !ca.ReasonOf(err).Allows(ca.RetryAtOnce) {
			return g, err
		}
		if attempt == 0 {
			log.WarnContext(ctx, "waiting for the CA", "cause", err)
		}
		if !sleep.For(ctx, retryEvery) {
			return nil, err
		}
	}
}

// monitorFeed logs when the feed from the CA breaks and when it recovers. If the CA refuses the guard, as it does
// once the guard is removed, monitorFeed returns the refusal, which stops the guard.
func (g *guard) monitorFeed(ctx context.Context) error {
	var logged ca.Reason
	for sleep.For(ctx, retryEvery) {
		err := g.Err()
		reason := ca.ReasonOf(err)
		switch {
		case reason.Refusal():
			return err
		case reason == logged:
		case err != nil:
			g.log.WarnContext(ctx, "the feed from the CA is broken, and the guard's files stay as they are",
				"reason", reason, "cause", err)
		default:
			g.log.InfoContext(ctx, "the feed from the CA is back")
		}
		logged = reason
	}
	return nil
}

// awaitNewState waits until the feed has a newer state than s, or for at most limit. It returns false if ctx has ended.
func awaitNewState(ctx context.Context, s *client.State, limit time.Duration) bool {
	select {
	case <-time.After(limit):
	case <-s.Replaced:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
