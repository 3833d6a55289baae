package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const (
	reloadTimeout = 30 * time.Second
	// For a moment after a reload, old workers may still take connections. The
	// server counts as having taken its files once it answers so many times in a row.
	steadyLooks = 4
	lookEvery   = 100 * time.Millisecond
	settleLimit = 3 * time.Second
)

// A sight is what the server was seen to hold.
type sight struct {
	roots    []int32 // generations
	stray    bool    // it also trusts a root of this destination that is retired
	unread   bool    // sshd runs on an earlier configuration than that in its file
	hostCert []byte

	lacksProbe bool   // nginx does not trust the certificate with which the guard tests it
	addendum   string // the VersionAddendum in sshd's configuration
	port       string // one on which sshd listens
}

// keepServer brings the server in line with each change, and looks again now and then.
func (g *guard) keepServer(ctx context.Context) {
	var (
		host    hostCert
		told    string
		failing time.Duration
	)
	for {
		s := g.State()
		seen, err := g.bringInLine(ctx, s, &host)
		found := g.checkConfiguration(ctx, s, seen)
		if found.otherRoots {
			seen.roots = nil
		}
		err = errors.Join(err, found.problem)
		if ctx.Err() != nil {
			return
		}
		problem := ""
		if err != nil {
			problem = strings.Join(strings.Fields(strings.ToValidUTF8(err.Error(), "?")), " ")
		}
		g.Report(func(r *pb.Report) {
			r.Roots, r.Enforces, r.Problem = seen.roots, found.enforces, problem
			if host.presentedIn(seen) {
				r.HostGeneration, r.HostExpiresAt = host.GetGeneration(), host.GetExpiresAt()
			}
		})
		if now := fmt.Sprint(seen.roots, problem); now != told {
			told = now
			if err != nil {
				g.log.WarnContext(ctx, "the server is not in line", "problem", problem)
			} else {
				g.log.InfoContext(ctx, "the server is in line", "generations", seen.roots)
			}
		}

		next := protocol.ReportEvery
		failing = min(max(2*failing, retryEvery), 10*time.Second)
		if err != nil {
			next = failing
		} else {
			failing = 0
		}
		if !g.awaitChange(ctx, s, next) {
			return
		}
	}
}

// checkConfiguration checks a server that was seen to run with the guard's files.
func (g *guard) checkConfiguration(ctx context.Context, s *client.State, seen sight) finding {
	switch {
	case g.isSSH && len(seen.roots) > 0:
		found := g.checkLogins(ctx, s, seen)
		found.enforces = found.enforces && !seen.unread
		return found
	case g.isSSH || seen.hostCert == nil || seen.lacksProbe:
		return finding{} // bringInLine has reported the cause.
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

// trustCommand returns the command that prints the server's configuration for this guard's files.
func (g *guard) trustCommand(s *client.State, server string) string {
	command := fmt.Sprintf("mayfly trust %s --for %s --guard", s.GetDestination().GetName(), server)
	if g.KeepHostCert {
		command += " --host-cert"
	}
	if g.Dir != DefaultDir {
		command += " --roots-file " + g.Roots
	}
	return command
}

// printAgain is the remedy for a configuration that is missing or outdated.
func (g *guard) printAgain(s *client.State, server string) string {
	more := ""
	if server != "nginx" && strings.Contains(strings.Join(s.GetLogins(), ""), "*") {
		more = ", with any --logins or --group that you used before"
	}
	return fmt.Sprintf("put in what `%s` prints now%s, and reload", g.trustCommand(s, server), more)
}

// awaitChange waits until the roots or the logins differ from those of s, or for at most d.
func (g *guard) awaitChange(ctx context.Context, s *client.State, d time.Duration) bool {
	for deadline, now := time.Now().Add(d), s; sleep(ctx, time.Until(deadline), now.Replaced); {
		now = g.State()
		if time.Now().After(deadline) || !slices.Equal(now.Generations(), s.Generations()) || now.GetHostGeneration() != s.GetHostGeneration() || !slices.Equal(now.GetLogins(), s.GetLogins()) {
			return true
		}
	}
	return false
}

// bringInLine writes the files and, unless the server has them, reloads it.
func (g *guard) bringInLine(ctx context.Context, s *client.State, host *hostCert) (sight, error) {
	var roots []byte
	for _, r := range s.GetRoots() {
		roots = append(roots, r.GetText()...)
	}
	if g.probe != nil {
		roots = append(roots, "# The guard tests nginx with the next certificate, and always refuses it.\n"...)
		roots = append(roots, pemkey.Certificates(g.probe.pair.Leaf.Raw)...)
	}
	wrote, err := update(g.Roots, roots, 0o644)
	if err != nil {
		return sight{}, err
	}
	// A host certificate that cannot be had must not hold up the roots.
	hostErr := g.renewHostCert(ctx, s, host)
	inLine := func(seen sight) error {
		switch {
		case seen.unread:
			return fmt.Errorf("the running sshd has not read %s; reload it", g.SSHDConfig)
		case !slices.Equal(seen.roots, s.Generations()) || seen.stray || seen.lacksProbe:
			return fmt.Errorf("the server has not taken %s; check that its configuration names that file, and that --reload works", g.Roots)
		case host.IssueHostCertificateResponse != nil && !host.presentedIn(seen):
			return fmt.Errorf("the server does not present %s; check that its configuration names that file, and that --reload works", g.HostCert)
		default:
			return nil
		}
	}

	seen, err := g.look(ctx, s)
	// A server that is down will read its files when it starts. sshd reads roots at each login.
	if err != nil || g.Reload == "" || inLine(seen) == nil && (!wrote || g.isSSH) {
		return seen, errors.Join(cmp.Or(err, inLine(seen)), hostErr)
	}
	reloadErr := g.reload(ctx)
	steadyLooks, lookEvery := steadyLooks, lookEvery
	if g.isSSH {
		steadyLooks, lookEvery = 1, time.Second // It has no old workers, and shuts out an address that keeps connecting.
	}
	for steady, deadline := 0, time.Now().Add(settleLimit); steady < steadyLooks && sleep(ctx, lookEvery, nil); {
		now, err := g.look(ctx, s)
		if err = cmp.Or(err, inLine(now)); err == nil {
			if steady++; steady == steadyLooks {
				seen = now
			}
			continue
		}
		steady = 0
		if reloadErr != nil || time.Now().After(deadline) {
			// Vouch only for what it held both before and after.
			seen.roots = slices.DeleteFunc(seen.roots, func(n int32) bool { return !slices.Contains(now.roots, n) })
			return seen, errors.Join(cmp.Or(reloadErr, err), hostErr)
		}
	}
	return seen, hostErr
}

func (g *guard) look(ctx context.Context, s *client.State) (sight, error) {
	ctx, cancel := context.WithTimeout(ctx, settleLimit)
	defer cancel()
	if g.isSSH {
		return g.lookAtSSHD(ctx, s)
	}
	return g.lookAtTLS(ctx, s)
}

func (g *guard) reload(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, reloadTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", g.Reload)
	cmd.WaitDelay = time.Second // A daemon that it started may keep the output open.
	if out, err := cmd.CombinedOutput(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return fmt.Errorf("the reload command failed: %w: %.300s", err, out)
	}
	return nil
}
