package guard

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"os/exec"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/plumbing/netconn"
)

// Banner returns the text that sshd adds to its version banner once it has read a configuration that was printed for
// these files and logins. Anyone who connects can read the banner, so it holds only short hashes of them.
func (f Files) Banner(logins []string) string { return f.bannerPrefix() + "-" + ShortHash(logins...) }

// bannerPrefix returns the start of [Files.Banner]. A configuration from the first release has only this prefix.
func (f Files) bannerPrefix() string { return "ca-" + ShortHash(f.Roots) }

// ShortHash returns eight hex digits that change when the words do.
func ShortHash(words ...string) string {
	return ca.Fingerprint([]byte(strings.Join(words, ",")))[7:15]
}

// observeSSHD checks that the running sshd has read its configuration, and notes its host certificate. A client cannot
// see which roots sshd trusts, but sshd reads the roots file at each login. So it is enough to know that sshd runs with
// this configuration, in which checkLogins then looks for the roots file.
func (g *guard) observeSSHD(ctx context.Context, s *client.State) (seen observed, err error) {
	settings, err := g.sshdSettings(ctx)
	if err != nil {
		return seen, err
	}
	addendum := settings["versionaddendum"]
	if !strings.Contains(addendum, g.bannerPrefix()) {
		return seen, fmt.Errorf("%s does not have this guard's VersionAddendum, or another such line comes first; %s",
			g.SSHDConfig, g.reinstallHint(s, "sshd"))
	}

	conn, err := dial(ctx, cmp.Or(g.Server, settings["listenaddress"]))
	if err != nil {
		return seen, err
	}
	defer conn.Close()
	reader := bufio.NewReader(conn)
	firstLine, _ := reader.ReadSlice('\n')
	banner := string(firstLine)
	// The SSH client must read the banner too. The handshake always fails, because the callback stops it.
	rewound := netconn.ReadAhead{Conn: conn, Reader: io.MultiReader(strings.NewReader(banner), reader)}
	_, _, _, _ = ssh.NewClientConn(rewound, g.Server, &ssh.ClientConfig{
		HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
			seen.hostCert = key.Marshal()
			return errStopHandshake
		},
	})
	seen.addendum = addendum
	seen.port = settings["port"]
	seen.needsReload = !strings.HasSuffix(strings.TrimSpace(banner), " "+addendum)
	if strings.Contains(banner, g.bannerPrefix()) {
		seen.roots = s.Generations()
	}
	return seen, nil
}

// sshdSettings runs `sshd -T` with more arguments, and returns the settings that sshd takes from its configuration.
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
	return parseSSHDSettings(string(out)), nil
}

// parseSSHDSettings returns the values in the output of `sshd -T`, by keyword. It puts the keywords in lower case,
// because releases of OpenSSH differ in the case that they print.
func parseSSHDSettings(output string) map[string]string {
	settings := map[string]string{}
	for line := range strings.Lines(output) {
		keyword, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		settings[strings.ToLower(keyword)] = value
	}
	return settings
}
