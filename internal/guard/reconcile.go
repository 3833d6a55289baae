package guard

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/plumbing/sleep"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const (
	maxRetryDelay  = 10 * time.Second
	observeTimeout = 3 * time.Second
	reloadTimeout  = 30 * time.Second
	// reloadGrace is how long a server has after a reload to start using the new files.
	reloadGrace = 3 * time.Second
)

// observed is what one connection to the server showed.
type observed struct {
	roots    []int32 // the generations of the destination's current roots that the server trusts
	hostCert []byte  // the certificate or host key that the server presented

	// These fields are for a TLS server.
	trustsRetiredRoot bool // the server also trusts a retired root of this destination
	lacksTestCert     bool // nginx does not trust the certificate with which the guard tests it

	// These fields are for sshd.
	needsReload bool   // sshd runs with an earlier configuration than the one in its file
	addendum    string // the VersionAddendum in sshd's configuration
	port        string // one of the ports on which sshd listens
}

// A finding is the result of checking a server's configuration.
type finding struct {
	enforces     bool // the server is confirmed to refuse revoked certificates
	ignoresRoots bool // the server does not read the guard's roots file
	problem      error
}

// reconcileLoop reconciles the server after each change in the feed, and at intervals in between.
// It reports each result to the CA.
func (g *guard) reconcileLoop(ctx context.Context) {
	var (
		host       hostCert
		logged     string // identifies the last result that was logged
		retryDelay time.Duration
	)
	for {
		s := g.State()
		seen, err := g.reconcile(ctx, s, &host)
		found := g.checkConfiguration(ctx, s, seen)
		if found.ignoresRoots {
			seen.roots = nil
		}
		err = errors.Join(err, found.problem)
		if ctx.Err() != nil {
			return
		}
		problem := oneLine(err)
		g.Report(func(r *pb.Report) {
			r.Roots = seen.roots
			r.Enforces = found.enforces
			r.Problem = problem
			if host.presentedIn(seen) {
				r.HostGeneration = host.GetGeneration()
				r.HostExpiresAt = host.GetExpiresAt()
			}
		})
		if result := fmt.Sprint(seen.roots, problem); result != logged {
			logged = result
			g.logResult(ctx, s, seen, problem)
		}

		wait := protocol.ReportEvery
		if err != nil {
			retryDelay = min(max(2*retryDelay, retryEvery), maxRetryDelay)
			wait = retryDelay
		} else {
			retryDelay = 0
		}
		if !g.awaitChange(ctx, s, wait) {
			return
		}
	}
}

// oneLine returns the error's text as one line of valid UTF-8, or "" for nil.
func oneLine(err error) string {
	if err == nil {
		return ""
	}
	return strings.Join(strings.Fields(strings.ToValidUTF8(err.Error(), "?")), " ")
}

func (g *guard) logResult(ctx context.Context, s *client.State, seen observed, problem string) {
	switch {
	case problem == "":
		g.log.InfoContext(ctx, "the server is up to date", "generations", seen.roots)
	case !slices.Equal(seen.roots, s.Generations()):
		g.log.WarnContext(ctx, "cannot confirm that the server trusts the current roots", "problem", problem)
	default:
		g.log.WarnContext(ctx, "the server trusts the current roots, but fails another check", "problem", problem)
	}
}

// awaitChange waits until the roots, the host root or the logins differ from those of s, or for at most limit.
// It returns false if ctx has ended.
func (g *guard) awaitChange(ctx context.Context, s *client.State, limit time.Duration) bool {
	deadline := time.Now().Add(limit)
	latest := s
	for awaitNewState(ctx, latest, time.Until(deadline)) {
		latest = g.State()
		changed := !slices.Equal(latest.Generations(), s.Generations()) ||
			latest.GetHostGeneration() != s.GetHostGeneration() ||
			!slices.Equal(latest.GetLogins(), s.GetLogins())
		if changed || time.Now().After(deadline) {
			return true
		}
	}
	return false
}

// reconcile writes the roots and the host certificate, and reloads the server unless it already uses them.
// It returns what it observed of the server even when it also returns an error.
func (g *guard) reconcile(ctx context.Context, s *client.State, host *hostCert) (observed, error) {
	rootsChanged, err := writeIfChanged(g.Roots, g.rootsFile(s), 0o644)
	if err != nil {
		return observed{}, err
	}
	// A failure to get a host certificate must not hold up the roots.
	hostErr := g.renewHostCert(ctx, s, host)

	seen, err := g.observe(ctx, s)
	if err != nil {
		// A server that is down needs no reload, because it will read its files when it starts.
		return seen, errors.Join(err, hostErr)
	}
	err = g.checkUpToDate(s, host, seen)
	// sshd reads the roots at each login, so a change to them alone needs no reload.
	needsReload := err != nil || rootsChanged && !g.isSSH
	if needsReload && g.Reload != "" {
		seen, err = g.reloadAndConfirm(ctx, s, host, seen)
	}
	return seen, errors.Join(err, hostErr)
}

// rootsFile returns what the server's file of trusted roots should hold.
func (g *guard) rootsFile(s *client.State) []byte {
	var text []byte
	for _, root := range s.GetRoots() {
		text = append(text, root.GetText()...)
	}
	if g.testCert != nil {
		text = append(text, "# The guard tests nginx with the next certificate, and always refuses it.\n"...)
		text = append(text, pemkey.Certificates(g.testCert.pair.Leaf.Raw)...)
	}
	return text
}

// checkUpToDate fails unless the observation shows that the server uses the guard's current files.
func (g *guard) checkUpToDate(s *client.State, host *hostCert, seen observed) error {
	rootsError := func(what string) error {
		return fmt.Errorf("the server at %s %s; check that its configuration names %s, and that --reload works",
			g.Server, what, g.Roots)
	}
	switch {
	case seen.needsReload:
		return fmt.Errorf("the running sshd has not read %s; reload it", g.SSHDConfig)
	case !slices.Equal(seen.roots, s.Generations()):
		return rootsError("does not trust the current roots yet")
	case seen.trustsRetiredRoot:
		return rootsError("still trusts a retired root")
	case seen.lacksTestCert:
		return rootsError("does not trust the guard's test certificate yet")
	case host.IssueHostCertificateResponse != nil && !host.presentedIn(seen):
		return fmt.Errorf("the server does not present %s; "+
			"check that its configuration names that file, and that --reload works", g.HostCert)
	default:
		return nil
	}
}

// reloadAndConfirm reloads the server, and observes it until it uses the current files or reloadGrace has passed.
// before is what was observed before the reload.
func (g *guard) reloadAndConfirm(
	ctx context.Context, s *client.State, host *hostCert, before observed,
) (observed, error) {
	// For a moment after a reload, a TLS server's old workers may still accept connections.
	// So the server must pass several times in a row.
	passesNeeded := 4
	interval := 100 * time.Millisecond
	if g.isSSH {
		// sshd has no old workers, and it blocks an address that keeps connecting.
		passesNeeded = 1
		interval = time.Second
	}

	reloadErr := g.reload(ctx)
	deadline := time.Now().Add(reloadGrace)
	passes := 0
	for sleep.For(ctx, interval) {
		after, err := g.observe(ctx, s)
		if err == nil {
			err = g.checkUpToDate(s, host, after)
		}
		if err == nil {
			passes++
			if passes == passesNeeded {
				return after, nil
			}
			continue
		}
		passes = 0
		if reloadErr == nil && !time.Now().After(deadline) {
			continue
		}
		// Confirm only the roots that the server trusted both before and after the reload.
		before.roots = slices.DeleteFunc(before.roots, func(n int32) bool { return !slices.Contains(after.roots, n) })
		if reloadErr != nil {
			return before, reloadErr
		}
		return before, err
	}
	return before, nil // The guard is stopping.
}

// observe connects to the server once, to learn which roots and which host certificate it uses.
func (g *guard) observe(ctx context.Context, s *client.State) (observed, error) {
	ctx, cancel := context.WithTimeout(ctx, observeTimeout)
	defer cancel()
	if g.isSSH {
		return g.observeSSHD(ctx, s)
	}
	return g.observeTLS(ctx, s)
}

func (g *guard) reload(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, reloadTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", g.Reload)
	cmd.WaitDelay = time.Second // A daemon that the command started may keep the output open.
	if out, err := cmd.CombinedOutput(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return fmt.Errorf("the reload command failed: %w: %.300s", err, out)
	}
	return nil
}

// checkConfiguration checks the configuration of a server that was observed to run with the guard's files.
func (g *guard) checkConfiguration(ctx context.Context, s *client.State, seen observed) finding {
	switch {
	case g.isSSH && len(seen.roots) > 0:
		found := g.checkLogins(ctx, s, seen)
		found.enforces = found.enforces && !seen.needsReload
		return found
	case g.isSSH || seen.hostCert == nil || seen.lacksTestCert:
		return finding{} // The server cannot be checked yet, and reconcile has returned the cause.
	case g.AnswerChecks && isPostgres(s):
		return finding{problem: errors.New("PostgreSQL cannot ask the guard about revocations; leave out --check")}
	case g.AnswerChecks:
		err := g.checkNginx(ctx, s)
		return finding{enforces: err == nil, problem: err}
	case isPostgres(s):
		return finding{problem: g.checkPostgres(ctx, s)}
	default:
		return finding{}
	}
}
