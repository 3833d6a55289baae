// Package sshagent is the broker's ssh-agent. It signs one login to one verified server, and nothing else.
//
// OpenSSH 8.9 and later first bind their connection to the ssh-agent to the server, by passing on the server's
// signature over the SSH session's id (PROTOCOL.agent, section 1). Only then does the ssh-agent offer a
// certificate, and it signs only the login of that SSH session. Start at [Serve].
package sshagent

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/mayfly-ca/mayfly/ca"
)

// A Finder returns the one destination whose server has the host key, or else an error.
type Finder func(hostKey ssh.PublicKey) (*Destination, error)

// A Destination is where a connection may log in.
type Destination struct {
	Name string
	// Claim returns a credential for one login.
	Claim func() (*Credential, error)
}

// A Credential is an SSH certificate with its private key.
type Credential struct {
	Signer    ssh.Signer // Its public key is the certificate.
	Login     string
	SingleUse bool
	// BeforeSign is called before each signature, and forbids the signature by returning an error.
	BeforeSign func() error
	// Release is called if the connection ends and the credential has signed nothing.
	Release func()
}

// Serve answers one ssh process, and returns when that process closes the connection.
func Serve(conn io.ReadWriter, find Finder, log *slog.Logger) {
	c := &connection{find: find, log: log}
	_ = agent.ServeAgent(c, conn)
	if c.credential != nil && !c.signed {
		c.credential.Release()
	}
}

// A connection is the [agent.ExtendedAgent] of one ssh process.
type connection struct {
	find Finder
	log  *slog.Logger

	bound       *binding
	rejected    bool // A binding was refused, so the connection gets nothing more.
	destination *Destination
	credential  *Credential // the one that List last offered
	signed      bool        // The bound login was signed with that credential.
}

// A binding is the message of the extension session-bind@openssh.com.
type binding struct {
	HostKey, SessionID, Signature []byte
	Forwarding                    bool
}

// A loginRequest is what a client signs to log in: RFC 4252, section 7.
type loginRequest struct {
	SessionID             []byte
	Message               byte
	User, Service, Method string
	Signed                bool
	Algorithm             string
	Key                   []byte
	Rest                  []byte `ssh:"rest"` // the host key, if the method includes it
}

const userAuthRequest = 50 // SSH_MSG_USERAUTH_REQUEST

var (
	errReadOnly    = errors.New("the broker's ssh-agent takes no keys and gives none up")
	errNotTheLogin = errors.New("it is not the login that was bound")
)

func (c *connection) Extension(name string, contents []byte) ([]byte, error) {
	if name != "session-bind@openssh.com" {
		return nil, agent.ErrExtensionUnsupported
	}
	err := c.bind(contents)
	if err != nil {
		c.rejected = true
		c.log.Warn("ssh gets no certificate", "problem", err)
	}
	return nil, err
}

// bind verifies the server's signature, and finds the destination that has the server's host key.
func (c *connection) bind(contents []byte) error {
	var b binding
	if err := ssh.Unmarshal(contents, &b); err != nil {
		return err
	}
	var signature ssh.Signature
	if err := ssh.Unmarshal(b.Signature, &signature); err != nil {
		return err
	}
	if b.Forwarding || c.bound != nil || c.rejected {
		return ca.Errorf(ca.Forbidden, "the agent was forwarded").WithHint("log in to each host from here")
	}
	hostKey, err := ssh.ParsePublicKey(b.HostKey)
	if err != nil {
		return err
	}
	if err := hostKey.Verify(b.SessionID, &signature); err != nil {
		return err
	}
	if c.destination, err = c.find(hostKey); err != nil {
		return err
	}
	c.bound = &b
	return nil
}

func (c *connection) List() ([]*agent.Key, error) {
	if c.bound == nil || c.rejected {
		return nil, nil
	}
	// A connection keeps its single-use certificate. However often it signs, it signs only the one bound login.
	if c.credential == nil || !c.credential.SingleUse {
		var err error
		c.signed = false
		if c.credential, err = c.destination.Claim(); err != nil {
			c.log.Warn("ssh gets no certificate",
				"destination", c.destination.Name, "reason", ca.ReasonOf(err), "problem", err)
			return nil, nil
		}
	}
	cert := c.credential.Signer.PublicKey()
	return []*agent.Key{{Format: cert.Type(), Blob: cert.Marshal(), Comment: c.destination.Name}}, nil
}

func (c *connection) Sign(key ssh.PublicKey, data []byte) (*ssh.Signature, error) {
	if c.credential == nil {
		return nil, errNotTheLogin
	}
	if c.rejected || !c.isOffered(key.Marshal()) || !c.isBoundLogin(data) {
		c.log.Warn("ssh gets no signature", "destination", c.destination.Name,
			"problem", "the broker signs only this connection's login as "+c.credential.Login)
		return nil, errNotTheLogin
	}
	if err := c.credential.BeforeSign(); err != nil {
		return nil, err
	}
	c.signed = true
	return c.credential.Signer.Sign(rand.Reader, data)
}

// isOffered reports whether the key, in SSH's wire format, is the certificate that List offered.
func (c *connection) isOffered(key []byte) bool {
	return bytes.Equal(key, c.credential.Signer.PublicKey().Marshal())
}

// isBoundLogin reports whether data asks to log in to the bound SSH session, with the credential and as its login.
func (c *connection) isBoundLogin(data []byte) bool {
	var request loginRequest
	if ssh.Unmarshal(data, &request) != nil {
		return false
	}
	var wantRest []byte
	switch request.Method {
	case "publickey":
	case "publickey-hostbound-v00@openssh.com":
		wantRest = ssh.Marshal(struct{ HostKey []byte }{c.bound.HostKey})
	default:
		return false
	}
	isLogin := request.Message == userAuthRequest && request.Service == "ssh-connection" && request.Signed
	toBoundServer := bytes.Equal(request.SessionID, c.bound.SessionID) && bytes.Equal(request.Rest, wantRest)
	withCredential := request.User == c.credential.Login && c.isOffered(request.Key)
	return isLogin && toBoundServer && withCredential
}

// SignWithFlags ignores the flags, which apply only to RSA keys.
func (c *connection) SignWithFlags(key ssh.PublicKey, data []byte, _ agent.SignatureFlags) (*ssh.Signature, error) {
	return c.Sign(key, data)
}

func (*connection) Add(agent.AddedKey) error       { return errReadOnly }
func (*connection) Remove(ssh.PublicKey) error     { return errReadOnly }
func (*connection) RemoveAll() error               { return errReadOnly }
func (*connection) Lock([]byte) error              { return errReadOnly }
func (*connection) Unlock([]byte) error            { return errReadOnly }
func (*connection) Signers() ([]ssh.Signer, error) { return nil, errReadOnly }
