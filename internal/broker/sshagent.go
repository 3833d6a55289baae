package broker

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"slices"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/mayfly-ca/mayfly/ca"
)

// An sshAgent serves one connection of one ssh. OpenSSH 8.9 and later first
// binds that to its server, with the server's own signature over the session's
// id (PROTOCOL.agent, section 1). Only that login is ever signed.
type sshAgent struct {
	*Broker

	only string // unless "", the one destination that this socket is for

	bound      *binding
	spoilt     bool // it was forwarded, or bound twice, and gets nothing more
	route      *route
	credential *credential // as it was last listed
	signed     bool        // The bound login was signed with that credential.
}

type binding struct {
	HostKey, SessionID, Signature []byte
	Forwarding                    bool
}

// A login is what a client signs to log in: RFC 4252, section 7.
type login struct {
	SessionID             []byte
	Message               byte
	User, Service, Method string
	Signed                bool
	Algorithm             string
	Key                   []byte
	Rest                  []byte `ssh:"rest"` // the host key, if the method binds it
}

const userAuthRequest = 50

var errReadOnly = errors.New("the broker's ssh-agent takes no keys and gives none up")

func (b *Broker) serveAgent(conn io.ReadWriter, only string) {
	a := &sshAgent{Broker: b, only: only}
	_ = agent.ServeAgent(a, conn) // It returns when ssh hangs up.
	if !a.signed {
		b.release(a.credential)
	}
}

func (a *sshAgent) Extension(name string, contents []byte) ([]byte, error) {
	if name != "session-bind@openssh.com" {
		return nil, agent.ErrExtensionUnsupported
	}
	err := a.bind(contents)
	if err != nil {
		a.spoilt = true
		a.log.Warn("ssh gets no certificate", "problem", err)
	}
	return nil, err
}

func (a *sshAgent) bind(contents []byte) error {
	var (
		b         binding
		signature ssh.Signature
	)
	if err := errors.Join(ssh.Unmarshal(contents, &b), ssh.Unmarshal(b.Signature, &signature)); err != nil {
		return err
	}
	if b.Forwarding || a.bound != nil || a.spoilt {
		return ca.Errorf(ca.Forbidden, "the agent was forwarded").WithHint("log in to each host from here")
	}
	hostKey, err := ssh.ParsePublicKey(b.HostKey)
	if err != nil {
		return err
	}
	if err := hostKey.Verify(b.SessionID, &signature); err != nil {
		return err
	}
	s := a.standing.Load()
	found := slices.DeleteFunc(slices.Clone(s.routes), func(r *route) bool {
		return r.protocol != overSSH || a.only != "" && r.name != a.only || !r.admits(hostKey, "")
	})
	switch {
	case s.over != nil:
		return s.over
	case len(found) == 0:
		return ca.Errorf(ca.ServerUntrusted, "the host key %s is not that of a destination", ssh.FingerprintSHA256(hostKey)).WithHint(listHint)
	case len(found) > 1: // To offer both would spend what the agent did not ask for.
		return ca.Errorf(ca.NotGranted, "this host is both %s and %s", found[0].name, found[1].name).WithHint("name the destination, as in %s", found[0].usage())
	}
	a.bound, a.route = &b, found[0]
	return nil
}

func (a *sshAgent) List() ([]*agent.Key, error) {
	if a.bound == nil || a.spoilt {
		return nil, nil
	}
	// This connection keeps a single-use certificate. However often it signs, that is for the one bound login.
	if a.credential == nil || !a.credential.singleUse {
		var err error
		a.signed = false
		if a.credential, err = a.claimPrepared(a.life, a.route); err != nil {
			a.log.Warn("ssh gets no certificate", "destination", a.route.name, "reason", ca.ReasonOf(err), "problem", err)
			return nil, nil
		}
	}
	cert := a.credential.signer.PublicKey()
	return []*agent.Key{{Format: cert.Type(), Blob: cert.Marshal(), Comment: a.route.name}}, nil
}

func (a *sshAgent) Sign(key ssh.PublicKey, data []byte) (*ssh.Signature, error) {
	if a.credential == nil || a.spoilt || !sameKey(key, a.credential.signer.PublicKey()) || !a.isTheLogin(data) {
		if a.credential != nil {
			a.log.Warn("ssh gets no signature", "destination", a.route.name, "problem", "the broker signs only this connection's login as "+a.credential.login)
		}
		return nil, errors.New("it is not the login that was bound")
	}
	if err := a.adopt(a.route, a.credential); err != nil {
		return nil, err
	}
	a.signed = true
	return a.credential.signer.Sign(rand.Reader, data)
}

func (a *sshAgent) isTheLogin(data []byte) bool {
	var l login
	if ssh.Unmarshal(data, &l) != nil {
		return false
	}
	rest, known := map[string][]byte{"publickey": nil, "publickey-hostbound-v00@openssh.com": ssh.Marshal(struct{ HostKey []byte }{a.bound.HostKey})}[l.Method]
	return known && bytes.Equal(l.Rest, rest) && bytes.Equal(l.SessionID, a.bound.SessionID) && l.Message == userAuthRequest && l.Service == "ssh-connection" &&
		l.Signed && l.User == a.credential.login && bytes.Equal(l.Key, a.credential.signer.PublicKey().Marshal())
}

// SignWithFlags ignores them, as they are for RSA.
func (a *sshAgent) SignWithFlags(key ssh.PublicKey, data []byte, _ agent.SignatureFlags) (*ssh.Signature, error) {
	return a.Sign(key, data)
}

func (*sshAgent) Add(agent.AddedKey) error       { return errReadOnly }
func (*sshAgent) Remove(ssh.PublicKey) error     { return errReadOnly }
func (*sshAgent) RemoveAll() error               { return errReadOnly }
func (*sshAgent) Lock([]byte) error              { return errReadOnly }
func (*sshAgent) Unlock([]byte) error            { return errReadOnly }
func (*sshAgent) Signers() ([]ssh.Signer, error) { return nil, errReadOnly }
