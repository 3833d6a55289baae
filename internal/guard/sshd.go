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
)

// Banner is the word that sshd adds to its greeting once it has read a configuration
// that was printed for these files and logins. It holds only short hashes of them.
func (f Files) Banner(logins []string) string { return f.filesMark() + "-" + ShortHash(logins...) }

// filesMark is the start of the mark. The first release printed no more than this.
func (f Files) filesMark() string { return "ca-" + ShortHash(f.Roots) }

// ShortHash returns eight hex digits that change when the words do.
func ShortHash(words ...string) string {
	return ca.Fingerprint([]byte(strings.Join(words, ",")))[7:15]
}

// lookAtSSHD cannot see sshd's roots, but sshd reads them at each login. So it checks that the
// running sshd has read the configuration, and checkLogins checks what that configuration says.
func (g *guard) lookAtSSHD(ctx context.Context, s *client.State) (seen sight, err error) {
	settings, err := g.sshdSettings(ctx)
	if err != nil {
		return seen, err
	}
	addendum := settings["versionaddendum"]
	if !strings.Contains(addendum, g.filesMark()) {
		return seen, fmt.Errorf("%s does not have this guard's VersionAddendum, or another such line comes first; %s",
			g.SSHDConfig, g.printAgain(s, "sshd"))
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
	seen.addendum, seen.port = addendum, settings["port"]
	seen.unread = !strings.HasSuffix(strings.TrimSpace(said), " "+addendum)
	if strings.Contains(said, g.filesMark()) {
		seen.roots = s.Generations()
	}
	return seen, nil
}

// overheard is a connection of which something was read already.
type overheard struct {
	net.Conn

	reader io.Reader
}

func (o overheard) Read(p []byte) (int, error) { return o.reader.Read(p) }

// sshdSettings returns the settings that sshd takes from its configuration, by keyword.
func (g *guard) sshdSettings(ctx context.Context, more ...string) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	program, _ := exec.LookPath("sshd")
	program = cmp.Or(program, "/usr/sbin/sshd")
	args := append([]string{"-T", "-f", g.SSHDConfig}, more...)
	// With -G, sshd prints its settings before it looks for its privilege separation directory, which
	// is missing until a socket-activated sshd first runs. OpenSSH before 9.3 does not know the option.
	out, err := exec.CommandContext(ctx, program, append([]string{"-G"}, args...)...).CombinedOutput()
	if err != nil {
		out, err = exec.CommandContext(ctx, program, args...).CombinedOutput()
	}
	if err != nil {
		return nil, fmt.Errorf("`sshd -T -f %s` failed: %w: %.300s; fix that, and start sshd if it is not running",
			g.SSHDConfig, err, out)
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
