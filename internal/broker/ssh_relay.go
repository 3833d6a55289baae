package broker

import (
	"net"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/broker/proxy"
	"github.com/mayfly-ca/mayfly/internal/broker/tunnel"
)

// relaySSH carries an SSH connection unchanged. The relay exists so that the broker can cut the connection off.
func (b *Broker) relaySSH(conn net.Conn, destination, host string) error {
	// Any user of the machine can reach a relay, so a relay never asks the CA in the session's name.
	r := b.state.Load().byName[destination]
	if r == nil || r.protocol != overSSH {
		return ca.Errorf(ca.NotGranted, "this session may no longer reach %s", destination).WithHint(proxy.ListHint)
	}
	if _, err := r.pickHost(host); err != nil {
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
	_ = tunnel.Splice(ctx, conn, server) // ssh tells its user about a broken connection.
	return nil
}
