package guard

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/plumbing/child"
)

const forceCommand = "force-command"

// Exec is sshd's ForceCommand. It runs what the login may run, once the guard at
// socket has had it recorded and for as long as the guard agrees, and returns
// its exit status.
func Exec(ctx context.Context, socket string) (int, error) {
	cert, err := loginCertificate()
	if err != nil {
		return 0, err
	}
	asked := os.Getenv("SSH_ORIGINAL_COMMAND")
	leave, err := askGuard(ctx, socket, commandRequest{cert.Marshal(), []byte(asked)})
	if err != nil {
		return 0, err
	}
	defer leave.Close()

	// sshd's ForceCommand overrides the certificate's own, so that falls to us.
	shell := cmp.Or(os.Getenv("SHELL"), "/bin/sh")
	cmd := exec.CommandContext(context.WithoutCancel(ctx), shell)
	cmd.Args = []string{"-" + filepath.Base(shell)}
	if command := cmp.Or(cert.CriticalOptions[forceCommand], asked); command != "" {
		cmd.Args = []string{filepath.Base(shell), "-c", command}
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	// The terminal's signals are for the command, which must not outlive its watcher.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt, syscall.SIGQUIT, syscall.SIGTERM)
	hangUp := make(chan os.Signal, 1)
	signal.Notify(hangUp, syscall.SIGHUP)
	if err := cmd.Start(); err != nil {
		return 0, err
	}

	exited, cut := make(chan error, 1), make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	go func() { cut <- verdict(leave) }()
	for {
		select {
		case <-hangUp:
			_ = cmd.Process.Signal(syscall.SIGHUP)
		case err := <-cut:
			_ = cmd.Process.Kill()
			killSession()
			return 0, err
		case <-exited:
			return child.ExitStatus(cmd.ProcessState), nil
		}
	}
}

// loginCertificate returns the certificate that sshd let in.
func loginCertificate() (*ssh.Certificate, error) {
	info, err := os.ReadFile(os.Getenv("SSH_USER_AUTH"))
	if err != nil {
		return nil, fmt.Errorf("sshd did not say how this login was made; set `ExposeAuthInfo yes` beside ForceCommand (%w)", err)
	}
	for line := range strings.Lines(string(info)) {
		key, _, _, _, _ := ssh.ParseAuthorizedKey([]byte(strings.TrimPrefix(line, "publickey ")))
		if cert, ok := key.(*ssh.Certificate); ok {
			return cert, nil
		}
	}
	// The account can rewrite that file, so "no certificate" cannot mean "no check".
	return nil, ca.Errorf(ca.NotGranted, "this account takes only Mayfly certificates").WithHint("use another for logins with a plain key")
}

// askGuard returns a body that stays open for as long as the command may run.
func askGuard(ctx context.Context, socket string, request commandRequest) (io.ReadCloser, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://guard/command", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{ResponseHeaderTimeout: 2 * callTimeout, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return nil, fmt.Errorf("no command runs while this host's guard is away; an operator must start `mayfly guard` (%w)", err)
	}
	if resp.StatusCode != http.StatusOK {
		defer resp.Body.Close()
		return nil, verdict(resp.Body)
	}
	return resp.Body, nil
}

// verdict waits for the guard's reason to stop. A guard that is gone is one too.
func verdict(body io.Reader) error {
	var e ca.Error
	if err := json.NewDecoder(body).Decode(&e); err != nil {
		return errors.New("the command was ended, because this host's guard stopped")
	}
	return &e
}
