package broker

import (
	"io"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/broker/proxy"
	"github.com/mayfly-ca/mayfly/internal/broker/sshagent"
)

// serveSSHAgent answers one ssh process. Unless only is "", the process can log in to that destination alone.
func (b *Broker) serveSSHAgent(conn io.ReadWriter, only string) {
	sshagent.Serve(conn, func(hostKey ssh.PublicKey) (*sshagent.Destination, error) {
		r, err := b.routeForHostKey(hostKey, only)
		if err != nil {
			return nil, err
		}
		claim := func() (*sshagent.Credential, error) { return b.claimForLogin(r) }
		return &sshagent.Destination{Name: r.name, Claim: claim}, nil
	}, b.log)
}

// routeForHostKey returns the one SSH route whose servers have the key.
func (b *Broker) routeForHostKey(hostKey ssh.PublicKey, only string) (*route, error) {
	state := b.state.Load()
	if state.ended != nil {
		return nil, state.ended
	}
	var found []*route
	for _, r := range state.routes {
		eligible := r.protocol == overSSH && (only == "" || r.name == only)
		if eligible && r.trustsHostKey(hostKey, "") {
			found = append(found, r)
		}
	}
	switch len(found) {
	case 0:
		fingerprint := ssh.FingerprintSHA256(hostKey)
		return nil, ca.Errorf(ca.ServerUntrusted, "the host key %s is not that of a destination", fingerprint).
			WithHint(proxy.ListHint)
	case 1:
		return found[0], nil
	default:
		// Offering a certificate for each could use up a quota or an approval that the agent did not mean to use.
		return nil, ca.Errorf(ca.NotGranted, "this host is both %s and %s", found[0].name, found[1].name).
			WithHint("name the destination, as in %s", found[0].usage())
	}
}

func (b *Broker) claimForLogin(r *route) (*sshagent.Credential, error) {
	cred, err := b.claimPrepared(b.life, r)
	if err != nil {
		return nil, err
	}
	return &sshagent.Credential{
		Signer:     cred.signer,
		Login:      cred.login,
		SingleUse:  cred.singleUse,
		BeforeSign: func() error { return b.attachToLogins(r, cred) },
		Release:    func() { b.release(cred) },
	}, nil
}
