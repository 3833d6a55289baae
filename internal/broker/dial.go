package broker

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/plumbing/netconn"
)

// connectTimeout bounds connecting to a server, and the handshake with it.
const connectTimeout = 10 * time.Second

func (r *route) untrusted(cause error) error {
	const problem = "the server cannot be verified as %s, and was sent nothing: %v"
	return ca.Errorf(ca.ServerUntrusted, problem, r.name, cause).
		WithHint("an operator must check the server, and the destination's server_ca or host_keys")
}

// unreachable gives a reason to a failure to talk to a server. If the broker cut ctx off, that cause is the reason.
func (r *route) unreachable(ctx context.Context, err error) error {
	if cause, ok := errors.AsType[*ca.Error](context.Cause(ctx)); ok {
		return cause
	}
	if e, ok := errors.AsType[*ca.Error](err); ok {
		return e
	}
	hint := "try again; a request that was sent may have taken effect"
	if e, ok := errors.AsType[*net.OpError](err); ok {
		switch e.Op {
		case tlsAlertOp:
			return ca.Errorf(ca.ServerUnreachable, "%s rejected the connection: %v", r.name, e.Err).
				WithHint("an operator must check that its server trusts what `mayfly trust %s` prints", r.name)
		case "dial":
			hint = "try again; an operator must check its server, and its hosts and port in the policy"
		}
	}
	return ca.Errorf(ca.ServerUnreachable, "no answer from %s: %v", r.name, err).WithHint("%s", hint)
}

// tlsAlertOp is the Op of the [net.OpError] in which crypto/tls reports an alert from the peer.
const tlsAlertOp = "remote error"

// isTLSAlert reports whether the server sent a TLS alert. Copying wraps the alert in further network errors.
func isTLSAlert(err error) bool {
	e, ok := errors.AsType[*net.OpError](err)
	return ok && (e.Op == tlsAlertOp || isTLSAlert(e.Err))
}

func dial(ctx context.Context, address string) (net.Conn, error) {
	return (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, "tcp", address)
}

// dialTLS connects to a host of the route. It presents cert, which may be nil, only to a server that it has verified.
func (r *route) dialTLS(ctx context.Context, host string, cert *tls.Certificate) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	raw, err := dial(ctx, r.address(host))
	if err != nil {
		return nil, r.unreachable(ctx, err)
	}
	// Unless the handshake succeeds, the deferred cancel closes the connection.
	keepOpen := context.AfterFunc(ctx, func() { _ = raw.Close() })
	if r.protocol == overPostgres {
		if err := askPostgresForTLS(raw); err != nil {
			return nil, r.unreachable(ctx, err)
		}
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: host, RootCAs: r.trust().roots}
	if cert != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return cert, nil }
	}
	conn := tls.Client(raw, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		if e, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
			return nil, r.untrusted(e.Err)
		}
		return nil, r.unreachable(ctx, err)
	}
	keepOpen()
	return conn, nil
}

func askPostgresForTLS(conn net.Conn) error {
	agreed, err := netconn.AskPostgresForTLS(conn)
	if err != nil {
		return err
	}
	if !agreed {
		return ca.Errorf(ca.ServerUntrusted, "the server offers no TLS, and was sent nothing").
			WithHint("an operator must set it up as `mayfly trust DESTINATION --for postgres` says")
	}
	return nil
}
