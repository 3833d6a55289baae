package e2e

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/broker"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// A replyDropper relays connections to a CA. It can drop what the CA sends, and can hang up on every client.
type replyDropper struct {
	target          string
	dropping, isOff atomic.Bool
}

func (d *replyDropper) Serve(l net.Listener) error {
	for {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		go d.relay(conn)
	}
}

func (d *replyDropper) relay(conn net.Conn) {
	defer conn.Close()
	server, err := net.Dial("tcp", d.target) //nolint:noctx // It is loopback.
	if err != nil {
		return
	}
	defer server.Close()
	go func() { _, _ = io.Copy(server, conn) }()
	buffer := make([]byte, 32<<10)
	for !d.isOff.Load() {
		_ = server.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
		n, err := server.Read(buffer)
		if timeout, ok := errors.AsType[net.Error](err); err != nil && (!ok || !timeout.Timeout()) {
			return
		}
		if !d.dropping.Load() {
			_, _ = conn.Write(buffer[:n])
		}
	}
}

func TestIssueThatWaitsCollectsAnApprovedCredentialWhoseReplyWasLost(t *testing.T) {
	t.Parallel()
	w, approver := confirmedWorld(t, map[string]string{"api": "x509"})
	bot, _ := w.agent(t, "bot")
	relay := &replyDropper{target: w.address}
	settings := strings.Replace(Read(t, string(bot), "ca.json"), w.address, serveOnLoopback(t, relay), 1)
	Write(t, string(bot), "ca.json", settings)
	waiting := Start(t, Command("mayfly", "--home", string(bot), "issue", "api", "--out", Dir(t), "--wait"))
	awaitOutput(t, waiting, "Waiting for an approver")

	// The command is paused, so that its next request is the one that uses the approval.
	waiting.Signal(syscall.SIGSTOP)
	approver.approveWaiting(t)
	relay.dropping.Store(true)
	waiting.Signal(syscall.SIGCONT)
	Eventually(t, "the certificate's record", func() error {
		if w.issued(t, "api") == 0 {
			return errors.New("nothing was issued")
		}
		return nil
	})
	relay.isOff.Store(true)
	// The outage must outlast the 4 seconds for which one call of the client retries. The command says nothing when
	// that call gives up, and its next call looks the same to the relay, so there is no event to wait for.
	time.Sleep(6 * time.Second)
	relay.dropping.Store(false)
	relay.isOff.Store(false)

	<-waiting.Exited()
	Equal(t, "the exit status after "+waiting.Output(), waiting.Cmd.ProcessState.ExitCode(), 0)
	Equal(t, "certificates", w.issued(t, "api"), 1)
}

// A hangingUpServer closes each connection at once, as sshd does to an address that it has blocked.
type hangingUpServer struct{}

func (hangingUpServer) Serve(l net.Listener) error {
	for {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		_ = conn.Close()
	}
}

func TestTheBrokerExplainsAnSSHServerThatHangsUp(t *testing.T) {
	t.Parallel()
	w := newWorld(t, map[string]string{"host": "ssh"},
		"agents: {bot: {}}\ngrants: [{name: g, who: bot, what: host, how: {login: deploy}}]")
	hostKey := Must(ssh.ParsePrivateKey([]byte(Read(t, NewHostKey(t, Dir(t))))))(t).PublicKey()
	w.locate(t, "host", serveOnLoopback(t, hangingUpServer{}), hostKeys(hostKey))
	bot, _ := w.agent(t, "bot")
	b := Must(broker.Open(t.Context(), bot.client(t), slog.New(slog.DiscardHandler)))(t)
	err := b.WithSSH(t.Context(), "host", "", broker.Request{}, func(*ssh.Client) error { return nil })
	FailsWith(t, err, ca.ServerUnreachable, "before the login")
	Contains(t, ca.AsError(err).Hint, "PerSourcePenaltyExemptList")
}
