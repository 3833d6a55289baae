package guard

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// Mark is the word that sshd adds to its greeting once it has read a
// configuration that names these files. It tells a stranger nothing.
func (f Files) Mark() string { return "ca-" + ca.Fingerprint([]byte(f.Roots))[7:15] }

// lookAtSSHD cannot see sshd's roots, but sshd reads them at each login. So it
// checks that the configuration names the files, and that the running sshd has
// read that configuration.
func (g *guard) lookAtSSHD(ctx context.Context, s *client.State) (seen sight, err error) {
	enforces := false
	defer g.Report(func(r *pb.Report) { r.Enforces = enforces })
	settings, err := g.sshdSettings(ctx)
	switch {
	case err != nil:
		return seen, err
	case !samePath(settings["trustedusercakeys"], g.Roots):
		return seen, fmt.Errorf("%s does not say `TrustedUserCAKeys %s`, or another such line comes first", g.SSHDConfig, g.Roots)
	case !strings.Contains(settings["versionaddendum"], g.Mark()):
		return seen, fmt.Errorf("%s does not say `VersionAddendum %s`, by which the guard tells that sshd has read it", g.SSHDConfig, g.Mark())
	}

	conn, err := dial(ctx, cmp.Or(g.Server, settings["listenaddress"]))
	if err != nil {
		return seen, err
	}
	defer conn.Close()
	greeting := bufio.NewReader(conn)
	line, _ := greeting.ReadSlice('\n')
	said := string(line)
	_, _, _, _ = ssh.NewClientConn(overheard{conn, io.MultiReader(strings.NewReader(said), greeting)}, g.Server, &ssh.ClientConfig{HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
		seen.hostCert = key.Marshal()
		return errSeenEnough
	}})
	if !strings.Contains(said, g.Mark()) {
		seen.unread = true
		return seen, nil
	}
	seen.roots = s.Generations()
	if enforces = samePath(settings["revokedkeys"], g.Revoked); !enforces {
		return seen, fmt.Errorf("%s does not say `RevokedKeys %s`, so revoked certificates still log in", g.SSHDConfig, g.Revoked)
	}
	return seen, nil
}

// NoRoots is what the printed configuration trusts for an account that has no command wrapper.
const NoRoots = "/dev/null"

// Each takes a run of sshd, at every look.
const checkedLogins = 32

// checkLogins fails if the policy has come to grant a login that sshd's configuration shuts out.
func (g *guard) checkLogins(ctx context.Context, s *client.State) error {
	for _, login := range s.GetLogins()[:min(len(s.GetLogins()), checkedLogins)] {
		settings, err := g.sshdSettings(ctx, "-C", "host=localhost,addr=127.0.0.1,user="+strings.ReplaceAll(login, "*", "any"))
		if err != nil {
			return err
		} else if settings["trustedusercakeys"] == NoRoots {
			return fmt.Errorf("the policy grants the login %s, which %s shuts out; put in the Match blocks that `mayfly trust %s --for sshd --guard` prints now, and reload", login, g.SSHDConfig, s.GetDestination().GetName())
		}
	}
	return nil
}

// overheard is a connection of which something was read already.
type overheard struct {
	net.Conn

	reader io.Reader
}

func (o overheard) Read(p []byte) (int, error) { return o.reader.Read(p) }

func (g *guard) sshdSettings(ctx context.Context, more ...string) (map[string]string, error) {
	program, _ := exec.LookPath("sshd")
	out, err := exec.CommandContext(ctx, cmp.Or(program, "/usr/sbin/sshd"), append([]string{"-T", "-f", g.SSHDConfig}, more...)...).CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("`sshd -T -f %s` failed: %w: %.300s", g.SSHDConfig, err, out)
	}
	settings := map[string]string{}
	for line := range strings.Lines(string(out)) {
		keyword, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		settings[strings.ToLower(keyword)] = value // Releases differ in its case.
	}
	return settings, nil
}

func samePath(a, b string) bool {
	realA, errA := filepath.EvalSymlinks(a)
	realB, errB := filepath.EvalSymlinks(b)
	return a == b || errA == nil && errB == nil && realA == realB
}
