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

// forceCommandOption is the critical option in which an SSH certificate forces a command.
const forceCommandOption = "force-command"

// Exec is the command wrapper, which sshd runs as its ForceCommand. It asks the guard at socket to have the CA record
// the command, runs the command for as long as the guard allows, and returns the command's exit status.
func Exec(ctx context.Context, socket string) (int, error) {
	cert, err := loginCertificate()
	if err != nil {
		return 0, err
	}
	asked := os.Getenv("SSH_ORIGINAL_COMMAND")
	reply, err := askGuard(ctx, socket, commandRequest{Certificate: cert.Marshal(), Asked: []byte(asked)})
	if err != nil {
		return 0, err
	}
	defer reply.Close()

	// sshd's ForceCommand overrides the certificate's forced command, so the wrapper must apply that command itself.
	shell := cmp.Or(os.Getenv("SHELL"), "/bin/sh")
	cmd := exec.CommandContext(context.WithoutCancel(ctx), shell)
	cmd.Args = []string{"-" + filepath.Base(shell)}
	if command := cmp.Or(cert.CriticalOptions[forceCommandOption], asked); command != "" {
		cmd.Args = []string{filepath.Base(shell), "-c", command}
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	// The terminal's signals are meant for the command. The wrapper must survive them,
	// or the command would run on with nothing to kill it on revocation.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt, syscall.SIGQUIT, syscall.SIGTERM)
	hangUp := make(chan os.Signal, 1)
	signal.Notify(hangUp, syscall.SIGHUP)
	if err := cmd.Start(); err != nil {
		return 0, err
	}

	exited := make(chan error, 1)
	stopped := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	go func() { stopped <- awaitStopReason(reply) }()
	for {
		select {
		case <-hangUp:
			_ = cmd.Process.Signal(syscall.SIGHUP)
		case err := <-stopped:
			_ = cmd.Process.Kill()
			killSession()
			return 0, err
		case <-exited:
			return child.ExitStatus(cmd.ProcessState), nil
		}
	}
}

// loginCertificate returns the certificate with which the client logged in.
func loginCertificate() (*ssh.Certificate, error) {
	info, err := os.ReadFile(os.Getenv("SSH_USER_AUTH"))
	if err != nil {
		return nil, fmt.Errorf("sshd did not say how this login was made; "+
			"set `ExposeAuthInfo yes` beside ForceCommand (%w)", err)
	}
	for line := range strings.Lines(string(info)) {
		key, _, _, _, _ := ssh.ParseAuthorizedKey([]byte(strings.TrimPrefix(line, "publickey ")))
		if cert, ok := key.(*ssh.Certificate); ok {
			return cert, nil
		}
	}
	// The account can rewrite the file that SSH_USER_AUTH names, so a login with no certificate must be refused.
	return nil, ca.Errorf(ca.NotGranted, "this account takes only Mayfly certificates").
		WithHint("use another account for logins with a plain key")
}

// askGuard asks whether a command may run. It returns the body of the guard's reply,
// which stays open for as long as the command may run.
func askGuard(ctx context.Context, socket string, request commandRequest) (io.ReadCloser, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://guard/command", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		ResponseHeaderTimeout: 2 * callTimeout,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return nil, fmt.Errorf("no command runs while this host's guard is unreachable; "+
			"an operator must start `mayfly guard` (%w)", err)
	}
	if resp.StatusCode != http.StatusOK {
		defer resp.Body.Close()
		return nil, awaitStopReason(resp.Body)
	}
	return resp.Body, nil
}

// awaitStopReason waits for the guard to say why the command must stop.
// It also returns an error if the guard itself stops.
func awaitStopReason(body io.Reader) error {
	var e ca.Error
	if err := json.NewDecoder(body).Decode(&e); err != nil {
		return errors.New("the command was ended, because this host's guard stopped")
	}
	return &e
}
