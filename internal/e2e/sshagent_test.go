package e2e

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestTheAgentSignsOnlyTheLoginThatWasBound(t *testing.T) {
	t.Parallel()
	w := newWorld(t, map[string]string{"one": "ssh", "two": "ssh"},
		"agents: {bot: {}}\ngrants: [{name: g, who: bot, what: [one, two], how: {login: deploy}}]")
	newHost := func() ssh.Signer { return Must(ssh.ParsePrivateKey([]byte(Read(t, NewHostKey(t, Dir(t))))))(t) }
	one, two, stranger := newHost(), newHost(), newHost()
	w.locate(t, "one", "127.0.0.1:1", hostKeys(one.PublicKey()))
	w.locate(t, "two", "127.0.0.1:1", hostKeys(two.PublicKey()))
	s, id := w.sidecar(t), []byte("the session's id")
	open := func(socket string) agent.ExtendedAgent { return agent.NewClient(s.dial(t, socket)) }
	bind := func(a agent.ExtendedAgent, host, signer ssh.Signer, forwarding bool) agent.ExtendedAgent {
		_, _ = a.Extension("session-bind@openssh.com", ssh.Marshal(struct {
			Key, ID, Signature []byte
			Forwarding         bool
		}{host.PublicKey().Marshal(), id, ssh.Marshal(Must(signer.Sign(rand.Reader, id))(t)), forwarding}))
		return a
	}
	good := bind(open("agent.sock"), one, one, false)
	keys := Must(good.List())(t)
	Equal(t, "keys that are offered", len(keys), 1)
	Equal(t, "the key that is offered", keys[0].Comment, "one")
	Equal(t, "credentials for the other destination", w.issued(t, "two"), 0)
	login := func(id []byte, user string, host ssh.Signer) []byte {
		return ssh.Marshal(struct {
			ID                    []byte
			Message               byte
			User, Service, Method string
			Signed                bool
			Algorithm             string
			Key, Host             []byte
		}{
			id,
			50,
			user,
			"ssh-connection",
			"publickey-hostbound-v00@openssh.com",
			true,
			keys[0].Format,
			keys[0].Blob,
			host.PublicKey().Marshal(),
		})
	}
	Check(t, keys[0].Verify(login(id, "deploy", one), Must(good.Sign(keys[0], login(id, "deploy", one)))(t)))
	for _, data := range [][]byte{
		login(id, "root", one), login([]byte("another"), "deploy", one), login(id, "deploy", two), []byte("a commit"),
	} {
		_, err := good.Sign(keys[0], data)
		Fails(t, err, "failed to sign")
	}
	Fails(t, good.RemoveAll())

	for name, a := range map[string]agent.ExtendedAgent{
		"unbound":               open("agent.sock"),
		"forwarded":             bind(bind(open("agent.sock"), two, two, true), one, one, false),
		"bound twice":           bind(good, one, one, false),
		"a stranger":            bind(open("agent.sock"), stranger, stranger, false),
		"an impostor":           bind(open("agent.sock"), one, stranger, false),
		"another destination's": bind(open("two.ssh"), one, one, false),
	} {
		Equal(t, "keys for "+name, len(Must(a.List())(t)), 0)
		_, err := a.Sign(keys[0], login(id, "deploy", one))
		Fails(t, err, "failed to sign")
	}
}

func TestRealSSHWithTermsAndForwarding(t *testing.T) {
	t.Parallel()
	w := newWorld(t, map[string]string{"shell": "ssh", "build": "ssh"}, `
agents: {bot: {}}
grants:
  - {name: a, who: bot, what: shell, how: {login: `+Login(t)+`, extensions: permit-agent-forwarding}}
  - {name: b, who: bot, what: build, params: {n: {type: int}},
     how: {login: `+Login(t)+`, command: "echo built {{n}}"}}`)
	// One server for both.
	dir := Dir(t)
	sshd := StartSSHD(t, NewHostKey(t, dir),
		"TrustedUserCAKeys "+Write(t, dir, "roots", w.run(t, "trust", "shell").ok(t)+w.run(t, "trust", "build").ok(t)))
	w.locate(t, "shell", sshd.Address, hostKeys(sshd.HostKey))
	w.locate(t, "build", sshd.Address, hostKeys(sshd.HostKey))
	s := w.sidecar(t)

	_, err := Run(s.sh("ssh build"))
	Fails(t, err, "Permission denied")
	awaitOutput(t, s.Process, "POST http://mayfly.broker/ask/build")
	Contains(t, s.ask(t, http.MethodPost, "http://mayfly.broker/ask/build", "Mayfly-Params: n=7"), "status 200")
	Contains(t, Must(Run(s.sh("ssh build")))(t), "built 7")
	Equal(t, "certificates for the other", w.issued(t, "shell"), 0)

	_, err = Run(s.sh(fmt.Sprintf(
		"ssh -A shell 'ssh-add -l; ssh -F none -o BatchMode=yes -o UserKnownHostsFile=%s -p %d 127.0.0.1 true'",
		sshd.KnownHosts, sshd.Port)))
	Fails(t, err, "no identities", "Permission denied")
	awaitOutput(t, s.Process, "the agent was forwarded")
}
