package broker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca"
)

// WithSSH logs in to a host of the destination, or for "" to its first host, and calls f.
// The connection is closed when f returns, when ctx ends, or when the session loses the right to it.
func (b *Broker) WithSSH(
	ctx context.Context, destination, host string, proposed Request, f func(*ssh.Client) error,
) error {
	r, host, err := b.routeTo(ctx, destination, host, overSSH)
	if err != nil {
		return err
	}
	if len(r.trust().keys)+len(r.trust().authorities) == 0 {
		return r.untrusted(errors.New("no host key is known for it"))
	}
	cred, err := b.claim(ctx, r, proposed)
	if err != nil {
		return err
	}
	offered := false
	offer := ssh.PublicKeysCallback(func() ([]ssh.Signer, error) {
		offered = true
		return []ssh.Signer{cred.signer}, nil
	})
	defer func() {
		if !offered {
			b.release(cred)
		}
	}()
	ctx, end, err := b.begin(ctx, r, cred)
	if err != nil {
		return err
	}
	defer end()
	conn, err := r.dialSSH(ctx, host, cred.login, offer)
	if err != nil {
		return err
	}
	if err := f(conn); err != nil {
		return r.unreachable(ctx, err)
	}
	return nil
}

// dialSSH verifies a host of the route, and logs in to it. The connection is closed when ctx ends.
func (r *route) dialSSH(ctx context.Context, host, login string, auth ssh.AuthMethod) (*ssh.Client, error) {
	raw, err := dial(ctx, r.address(host))
	if err != nil {
		return nil, r.unreachable(ctx, err)
	}
	context.AfterFunc(ctx, func() { _ = raw.Close() })
	_ = raw.SetDeadline(time.Now().Add(connectTimeout))
	conn, channels, requests, err := ssh.NewClientConn(raw, r.address(host), &ssh.ClientConfig{
		User:              login,
		Auth:              []ssh.AuthMethod{auth},
		HostKeyAlgorithms: r.trust().hostKeyAlgorithms(),
		HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
			if !r.trustsHostKey(key, host) {
				return r.untrusted(fmt.Errorf("its host key is %s", ssh.FingerprintSHA256(key)))
			}
			return nil
		},
	})
	hungUp := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
	if hungUp && ctx.Err() == nil {
		return nil, ca.Errorf(ca.ServerUnreachable, "%s closed the connection before the login", r.name).
			WithHint("OpenSSH 9.8 and later block an address after four refused logins, for every agent behind it; " +
				"wait and try again, or have an operator list the agents' network in PerSourcePenaltyExemptList")
	}
	if err != nil {
		return nil, r.unreachable(ctx, err)
	}
	_ = raw.SetDeadline(time.Time{})
	return ssh.NewClient(conn, channels, requests), nil
}
