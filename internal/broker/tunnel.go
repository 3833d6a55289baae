package broker

import (
	"crypto/tls"
	"errors"
	"net"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/broker/proxy"
	"github.com/mayfly-ca/mayfly/internal/broker/tunnel"
)

// serveTunnel carries an agent's plain connection to a tcp or postgres destination, inside mutual TLS.
func (b *Broker) serveTunnel(conn net.Conn, destination, protocol string) error {
	carry := func(startup []byte, needsLogin bool) error {
		return withListHint(b.carry(conn, destination, protocol, startup, needsLogin))
	}
	if protocol == overPostgres {
		return tunnel.ServePostgres(conn, carry)
	}
	return carry(nil, true)
}

// withListHint says how to list the destinations, in a refusal by [Broker.route] or [Broker.routeTo].
func withListHint(err error) error {
	if e, ok := errors.AsType[*ca.Error](err); ok && e.Reason == ca.NotGranted && e.Hint == "" {
		return ca.Errorf(e.Reason, "%s", e.Message).WithHint(proxy.ListHint)
	}
	return err
}

// carry connects to the server, sends it startup, and then joins it to conn.
// It fails only before anything was written to conn, so the caller may still answer there.
func (b *Broker) carry(conn net.Conn, destination, protocol string, startup []byte, needsLogin bool) error {
	r, host, err := b.routeTo(b.life, destination, "", protocol)
	if err != nil {
		return err
	}
	var (
		cred *credential
		cert *tls.Certificate
	)
	if needsLogin {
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
	if _, err := server.Write(startup); err != nil {
		return r.unreachable(ctx, err)
	}
	// In TLS 1.3, a server that refuses the certificate says so only after the handshake.
	if err := tunnel.Splice(ctx, conn, server); isTLSAlert(err) {
		b.log.WarnContext(ctx, "the server rejected a tunnel",
			"destination", r.name, "problem", err, "hint", "check that it trusts what `mayfly trust` prints")
	}
	return nil
}
