package broker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca"
)

// WithSSH logs in to a destination's host, or for "" its first, and calls f.
// The connection is closed when f returns, when ctx ends, or when the session may not go on.
func (b *Broker) WithSSH(ctx context.Context, destination, host string, terms Request, f func(*ssh.Client) error) error {
	r, host, err := b.routeTo(ctx, destination, host, overSSH)
	if err != nil {
		return err
	} else if len(r.trust().keys)+len(r.trust().authorities) == 0 {
		return r.untrusted(errors.New("no host key is known for it"))
	}
	cred, err := b.claim(ctx, r, terms)
	if err != nil {
		return err
	}
	offered := false
	offer := func() ([]ssh.Signer, error) {
		offered = true
		return []ssh.Signer{cred.signer}, nil
	}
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
	raw, err := dial(ctx, r.address(host))
	if err != nil {
		return r.unreachable(ctx, err)
	}
	context.AfterFunc(ctx, func() { _ = raw.Close() })
	_ = raw.SetDeadline(time.Now().Add(connectTimeout))
	conn, channels, requests, err := ssh.NewClientConn(raw, r.address(host), &ssh.ClientConfig{
		User: cred.login, Auth: []ssh.AuthMethod{ssh.PublicKeysCallback(offer)}, HostKeyAlgorithms: r.trust().algorithms(),
		HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
			if !r.admits(key, host) {
				return r.untrusted(fmt.Errorf("its host key is %s", ssh.FingerprintSHA256(key)))
			}
			return nil
		},
	})
	hungUp := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
	if hungUp && ctx.Err() == nil {
		return ca.Errorf(ca.ServerUnreachable, "%s closed the connection before the login", r.name).
			WithHint("OpenSSH 9.8 and later block an address after four refused logins, for every agent behind it; " +
				"wait and try again, or have an operator list the agents' network in PerSourcePenaltyExemptList")
	}
	if err == nil {
		_ = raw.SetDeadline(time.Time{})
		err = f(ssh.NewClient(conn, channels, requests))
	}
	if err != nil {
		return r.unreachable(ctx, err)
	}
	return nil
}

// algorithms has a server that holds several keys show one that is known. Certificates come first.
func (t *trust) algorithms() (list []string) {
	if len(t.authorities) > 0 {
		list = slices.DeleteFunc(ssh.SupportedAlgorithms().HostKeys, func(name string) bool { return !strings.Contains(name, "-cert-") })
	}
	for _, key := range t.keys {
		switch {
		case key.Type() == ssh.KeyAlgoRSA:
			list = append(list, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256)
		default:
			list = append(list, key.Type())
		}
	}
	return list
}
