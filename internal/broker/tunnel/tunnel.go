// Package tunnel is the agent's side of the broker's TCP and PostgreSQL tunnels.
//
// [Splice] joins an agent's connection to the connection that the broker opened to the server.
// [ServePostgres] first takes a PostgreSQL client through the start of its protocol.
package tunnel

import (
	"context"
	"io"
	"net"
)

// Splice copies both ways until both directions have ended, one of them fails, or ctx ends.
// It returns the error, if any, of copying from the server to the client.
func Splice(ctx context.Context, client, server net.Conn) error {
	closeBoth := func() {
		_ = client.Close()
		_ = server.Close()
	}
	defer context.AfterFunc(ctx, closeBoth)()
	pass := func(to, from net.Conn) error {
		_, err := io.Copy(to, from)
		if err != nil || !closeWrite(to) {
			closeBoth()
		}
		return err
	}
	done := make(chan error)
	go func() { done <- pass(client, server) }()
	_ = pass(server, client)
	return <-done
}

// closeWrite ends one direction of conn and leaves the other open. It reports whether that was possible.
func closeWrite(conn net.Conn) bool {
	half, ok := conn.(interface{ CloseWrite() error })
	return ok && half.CloseWrite() == nil
}
