package broker

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"

	"github.com/mayfly-ca/mayfly/ca"
)

// tunnel carries a plain connection to a tcp or postgres destination, inside mutual TLS.
func (b *Broker) tunnel(conn net.Conn, destination, protocol string) error {
	if protocol != overPostgres {
		return b.carry(conn, destination, protocol, nil, true)
	}
	opening, err := declineTLS(conn)
	if err != nil {
		return nil //nolint:nilerr // A client that only knocks, or that insists on TLS, knows.
	}
	// Cancelling a query takes no login, and must not spend a quota.
	err = b.carry(conn, destination, protocol, opening, !isCancel(opening))
	if err != nil {
		tellPostgres(conn, ca.AsError(err))
	}
	return err
}

// carry fails only before anything was sent, so the caller may still write to conn.
func (b *Broker) carry(conn net.Conn, destination, protocol string, opening []byte, login bool) error {
	r, host, err := b.routeTo(b.life, destination, "", protocol)
	if err != nil {
		return err
	}
	var (
		cred *credential
		cert *tls.Certificate
	)
	if login {
		if cred, err = b.claimPrepared(b.life, r); err != nil {
			return err
		}
		cert = cred.tls
	}
	ctx, end, err := b.begin(b.life, r, cred)
	if err != nil {
		b.release(cred)
		return err
	}
	defer end()
	server, err := r.dialTLS(ctx, host, cert)
	if err != nil {
		b.release(cred)
		return err
	}
	defer server.Close()
	if _, err := server.Write(opening); err != nil {
		return r.unreachable(ctx, err)
	}
	// In TLS 1.3 a server that refuses the certificate says so only now.
	if e, ok := errors.AsType[*net.OpError](splice(ctx, conn, server)); ok && strings.Contains(e.Error(), "remote error: tls") {
		b.log.WarnContext(ctx, "the server turned a tunnel down", "destination", r.name, "problem", e, "hint", "check that it trusts what `mayfly trust` prints")
	}
	return nil
}

// relay carries an SSH connection as it is. It adds nothing, but that the broker can cut it.
func (b *Broker) relay(conn net.Conn, destination, host string) error {
	r := b.standing.Load().byName[destination]
	// Any user of the machine can reach a relay, so it never asks the CA in the session's name.
	if r == nil || r.protocol != overSSH {
		return ca.Errorf(ca.NotGranted, "this session may no longer reach %s", destination).WithHint(listHint)
	} else if _, err := r.pickHost(host); err != nil {
		return err
	}
	ctx, end, err := b.begin(b.life, r, nil)
	if err != nil {
		return err
	}
	defer end()
	server, err := dial(ctx, r.address(host))
	if err != nil {
		return r.unreachable(ctx, err)
	}
	defer server.Close()
	_ = splice(ctx, conn, server) // ssh tells its user.
	return nil
}

// splice copies both ways until both have ended, one fails, or ctx does. It returns how the server's side ended.
func splice(ctx context.Context, client, server net.Conn) error {
	closeBoth := func() { _, _ = client.Close(), server.Close() }
	defer context.AfterFunc(ctx, closeBoth)()
	pass := func(to, from net.Conn) error {
		_, err := io.Copy(to, from)
		if half, ok := to.(interface{ CloseWrite() error }); err != nil || !ok || half.CloseWrite() != nil {
			closeBoth()
		}
		return err
	}
	done := make(chan error)
	go func() { done <- pass(client, server) }()
	_ = pass(server, client)
	return <-done
}
