// Package guard runs beside a stock server. It keeps the server's trust files,
// revocations and host certificate current, and tells the CA only what it has
// seen the server take.
package guard

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/plumbing/atomicfile"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// DefaultDir is where a guard keeps its files unless told otherwise.
const DefaultDir = "/etc/mayfly"

const retryEvery = time.Second

// Options say how to reach and reload the server.
type Options struct {
	Dir          string
	Server       string // host:port, to see what it took
	Reload       string // a shell command
	KeepHostCert bool
	KeyGroup     string // for X.509: the group that may read the server's key
	HostKey      string // for SSH: the public key file to certify
	SSHDConfig   string
	AnswerChecks bool     // for X.509: answer per-request checks
	CheckPaths   []string // at which to test that nginx asks
	NginxConfig  string   // by default DefaultNginxConfig, if that has the guarded server
	MaxStale     time.Duration
}

// Files are the paths of what a guard keeps for one destination.
type Files struct{ Roots, Revoked, HostCert, Socket string }

// FilesIn returns a destination's files in dir.
func FilesIn(dir string, d *pb.Destination) Files {
	base := filepath.Join(dir, d.GetName())
	if pki.Kind(d.GetKind()) == pki.SSH {
		return Files{Roots: base + ".pub", Revoked: base + ".krl", HostCert: base + ".host-cert.pub", Socket: base + ".sock"}
	}
	return Files{Roots: base + ".pem", HostCert: base + ".server.pem", Socket: base + ".sock"}
}

type guard struct {
	*client.Guard
	Options
	Files

	api    pb.MayflyServiceClient
	log    *slog.Logger
	isSSH  bool
	probe  *probe // nil unless the guard answers nginx's checks
	keyGID int    // the id of KeyGroup

	// Only keepServer's goroutine uses these.
	logins     loginCheck
	hbaChecked bool
	warnOnce   sync.Once // that nginx's configuration cannot be read
}

// Run guards a server until ctx ends. While the CA is away its files stay as they are.
func Run(ctx context.Context, c *client.Client, opts Options, log *slog.Logger) (err error) {
	g := &guard{Options: opts, api: c.API, log: log}
	if g.Dir, err = filepath.Abs(g.Dir); err != nil {
		return err
	}
	if g.Guard, err = connect(ctx, c, opts.MaxStale, log); err != nil {
		return err
	}
	d := g.State().GetDestination()
	g.Files, g.isSSH = FilesIn(g.Dir, d), pki.Kind(d.GetKind()) == pki.SSH
	if err := g.checkOptions(d); err != nil {
		return err
	}
	if g.KeyGroup != "" {
		if g.keyGID, err = lookUpGroup(g.KeyGroup); err != nil {
			return err
		}
	}
	if g.AnswerChecks {
		if g.probe, err = newProbe(d.GetName()); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(g.Dir, 0o755); err != nil { //nolint:gosec // Servers and their users must reach the files.
		return err
	}
	lock, err := lockFiles(g.Dir, d.GetName())
	if err != nil {
		return err
	}
	defer lock.Close()

	group, ctx := errgroup.WithContext(ctx)
	if g.isSSH || g.AnswerChecks {
		if err := g.serve(ctx, group); err != nil {
			return err
		}
	}
	// Revocations never wait behind a reload.
	if g.isSSH {
		group.Go(func() error { return g.keepRevocations(ctx) })
	}
	group.Go(func() error { g.keepServer(ctx); return nil })
	group.Go(func() error { return g.logFeed(ctx) })
	log.InfoContext(ctx, "guarding", "destination", d.GetName(), "roots", g.Roots)
	return group.Wait()
}

// lockFiles takes a destination's files for one guard alone. A crash lets go of them.
func lockFiles(dir, destination string) (*flock.Flock, error) {
	lock := flock.New(filepath.Join(dir, "."+destination+".lock"))
	if locked, err := lock.TryLock(); err != nil {
		return nil, fmt.Errorf("%w; run the guard as a user who can write there, or choose another --dir", err)
	} else if !locked {
		return nil, fmt.Errorf("another guard keeps the files of %s in %s; stop it, or choose another --dir", destination, dir)
	}
	return lock, nil
}

// connect waits for a CA that is away, since a host may well boot before it.
func connect(ctx context.Context, c *client.Client, maxStale time.Duration, log *slog.Logger) (*client.Guard, error) {
	for first := true; ; first = false {
		g, err := c.Guard(ctx, maxStale)
		if ca.ReasonOf(err) == ca.Forbidden {
			return nil, ca.Errorf(ca.Forbidden, "this home is not a guard's").WithHint("enrol a new one with the token that `mayfly guard add` prints")
		}
		if !ca.ReasonOf(err).Allows(ca.RetryAtOnce) {
			return g, err
		}
		if first {
			log.WarnContext(ctx, "waiting for the CA", "cause", err)
		}
		if !sleep(ctx, retryEvery, nil) {
			return nil, err
		}
	}
}

func (g *guard) checkOptions(d *pb.Destination) error {
	for _, path := range g.CheckPaths {
		if _, err := url.ParseRequestURI(path); err != nil || !strings.HasPrefix(path, "/") {
			return fmt.Errorf("%.200q cannot be a --check-path; give the path of a URL, such as /api/", path)
		}
	}
	switch {
	case g.KeyGroup != "" && (g.isSSH || !g.KeepHostCert):
		return errors.New("--host-cert-group is for the key that --host-cert makes for an x509 destination; leave it out")
	case g.AnswerChecks && len(g.CheckPaths) == 0:
		return errors.New("the guard needs a path at which to test nginx; give --check-path")
	case g.NginxConfig != "" && !g.AnswerChecks:
		return errors.New("--nginx-config goes with --check; add that, or leave it out")
	case g.isSSH && g.AnswerChecks:
		return fmt.Errorf("--check is for x509 destinations, and %s is of kind ssh; leave it out", d.GetName())
	case g.Server == "" && !g.isSSH:
		return errors.New("the guard confirms only what it sees the server take; give --server HOST:PORT")
	case g.Reload == "" && g.isSSH && g.KeepHostCert:
		return errors.New("sshd reads a host certificate only when it is told to, so --host-cert needs --reload, such as --reload 'systemctl reload ssh'")
	case g.Reload == "" && !g.isSSH:
		return errors.New("the server reads these files only when it is told to; give --reload, such as --reload 'nginx -s reload'")
	default:
		return nil
	}
}

// logFeed says when the feed breaks and mends, and stops a guard that was removed.
func (g *guard) logFeed(ctx context.Context) error {
	for told := ca.Reason(""); sleep(ctx, retryEvery, nil); {
		err := g.Err()
		switch reason := ca.ReasonOf(err); {
		case reason.Refusal():
			return err
		case reason == told:
		case err != nil:
			g.log.WarnContext(ctx, "the feed is broken, and the files stay as they are", "reason", reason, "cause", err)
		default:
			g.log.InfoContext(ctx, "the feed is back")
		}
		told = ca.ReasonOf(err)
	}
	return nil
}

// sleep waits for d, or until wake is closed, and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// update makes the file hold data, and reports whether it had to write.
func update(path string, data []byte, perm fs.FileMode) (bool, error) {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return false, nil
	}
	return true, atomicfile.Write(path, data, perm)
}
