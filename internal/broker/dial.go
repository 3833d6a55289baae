package broker

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

// connectTimeout bounds reaching a server and the handshake with it.
const connectTimeout = 10 * time.Second

func (r *route) untrusted(cause error) error {
	return ca.Errorf(ca.ServerUntrusted, "the server is not that of %s, and was sent nothing: %v", r.name, cause).
		WithHint("an operator must check the server, and the destination's server_ca or host_keys")
}

// unreachable gives a failure on the way to a server its reason: that for which ctx was cut, if it was.
func (r *route) unreachable(ctx context.Context, err error) error {
	if e, ok := errors.AsType[*ca.Error](errors.Join(context.Cause(ctx), err)); ok {
		return e
	}
	hint := "try again; a request that was sent may have taken effect"
	if e, ok := errors.AsType[*net.OpError](err); ok && e.Op == "remote error" {
		return ca.Errorf(ca.ServerUnreachable, "%s turned the connection down: %v", r.name, e.Err).WithHint("an operator must check that its server trusts what `mayfly trust %s` prints", r.name)
	} else if ok && e.Op == "dial" {
		hint = "try again; an operator must check its server, and its hosts and port in the policy"
	}
	return ca.Errorf(ca.ServerUnreachable, "no answer from %s: %v", r.name, err).WithHint("%s", hint)
}

func dial(ctx context.Context, address string) (net.Conn, error) {
	return (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, "tcp", address)
}

// dialTLS shows cert, which may be nil, only to a server that was verified.
func (r *route) dialTLS(ctx context.Context, host string, cert *tls.Certificate) (_ net.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	raw, err := dial(ctx, r.address(host))
	if err != nil {
		return nil, r.unreachable(ctx, err)
	}
	stop := context.AfterFunc(ctx, func() { _ = raw.Close() })
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: host, RootCAs: r.trust().roots}
	if cert != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return cert, nil }
	}
	if r.protocol == overPostgres {
		err = askForTLS(raw)
	}
	conn := tls.Client(raw, config)
	if err == nil {
		err = conn.HandshakeContext(ctx)
	}
	if e, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return nil, r.untrusted(e.Err)
	} else if err != nil {
		return nil, r.unreachable(ctx, err)
	}
	stop()
	return conn, nil
}
