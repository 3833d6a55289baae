package testbed

import (
	"encoding/pem"
	"fmt"
	"os/exec"
	"os/user"
	"strconv"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
)

// An SSHD is a real sshd that knows no key but those its configuration adds.
type SSHD struct {
	*Process

	Address    string
	Port       int
	HostKey    ssh.PublicKey
	KnownHosts string // KnownHosts is the path of a known_hosts file with the host key.
	Config     string // Config is the path of sshd_config.
}

// Login returns the one account that a test's sshd can open.
func Login(t TB) string {
	t.Helper()
	return Must(user.Current())(t).Username
}

// NewHostKey writes a host key and its .pub file to dir, and returns the private key's path.
func NewHostKey(t TB, dir string) string {
	t.Helper()
	key := Must(pemkey.GenerateEd25519())(t)
	Write(t, dir, "host_key.pub", ssh.MarshalAuthorizedKey(Must(ssh.NewPublicKey(key.Public()))(t)))
	return Write(t, dir, "host_key", pem.EncodeToMemory(Must(ssh.MarshalPrivateKey(key, ""))(t)))
}

// StartSSHD starts sshd with a host key's file and more configuration.
func StartSSHD(t TB, hostKey, config string) *SSHD {
	t.Helper()
	program, dir := Program(t, "sshd"), Dir(t)
	Program(t, "ssh")
	s := &SSHD{HostKey: Must(ssh.ParsePrivateKey([]byte(Read(t, hostKey))))(t).PublicKey()}
	s.Address, s.Port = Address(t)
	s.KnownHosts = Write(t, dir, "known_hosts",
		fmt.Sprintf("[127.0.0.1]:%d %s", s.Port, ssh.MarshalAuthorizedKey(s.HostKey)))
	base := fmt.Sprintf("ListenAddress %s\nHostKey %s\nPidFile none\nAuthorizedKeysFile none\n"+
		"PasswordAuthentication no\nKbdInteractiveAuthentication no\n"+
		"StrictModes no\nPermitUserRC no\nMaxStartups 100\nSetEnv HOME=%s\n", s.Address, hostKey, dir)
	// Newer versions of sshd block an address that keeps failing to log in, as these tests do.
	trial := Command(program, "-t", "-f", Write(t, dir, "sshd_config", base), "-o", "PerSourcePenalties no")
	if _, err := Run(trial); err == nil {
		base += "PerSourcePenalties no\n"
	} else if _, err := Run(Command(program, "-t", "-f", Write(t, dir, "sshd_config", base))); err != nil {
		skip(t, fmt.Sprintf("sshd cannot run here; scripts/test prepares it: %v", err))
	}
	s.Config = Write(t, dir, "sshd_config", base+config)
	s.Process = Start(t, Command(program, "-D", "-e", "-f", s.Config))
	s.AwaitListener(t, s.Address)
	return s
}

// Client returns OpenSSH's own client, logging in with a key file and the
// certificate beside it. Options come first in args, so they override the defaults.
func (s *SSHD) Client(t TB, keyFile, command string, options ...string) *exec.Cmd {
	t.Helper()
	args := append([]string{"-F", "none"}, options...)
	return exec.CommandContext(t.Context(), "ssh", append(args,
		"-o", "BatchMode=yes", "-o", "IdentitiesOnly=yes", "-o", "IdentityAgent=none",
		"-o", "StrictHostKeyChecking=yes", "-o", "UpdateHostKeys=no",
		"-o", "UserKnownHostsFile="+s.KnownHosts, "-i", keyFile, "-p", strconv.Itoa(s.Port), "-l", Login(t),
		"127.0.0.1", command)...)
}
