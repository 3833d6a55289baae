package guard

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/mayfly-ca/mayfly/ca/client"
)

// postgresTLS is PostgreSQL's SSLRequest: a length of 8, and the code 80877103.
const postgresTLS = "\x00\x00\x00\x08\x04\xd2\x16\x2f"

func isPostgres(s *client.State) bool { return s.GetDestination().GetProtocol() == "postgres" }

// dialTLS returns a connection on which the server expects a TLS handshake.
func (g *guard) dialTLS(ctx context.Context, s *client.State) (net.Conn, error) {
	conn, err := dial(ctx, g.Server)
	if err != nil || !isPostgres(s) {
		return conn, err
	}
	answer := make([]byte, 1)
	if _, err = io.WriteString(conn, postgresTLS); err == nil {
		_, err = io.ReadFull(conn, answer)
	}
	if answer[0] != 'S' {
		return nil, errors.Join(fmt.Errorf("PostgreSQL at %s does not offer TLS", g.Server), err, conn.Close())
	}
	return conn, nil
}

// checkPostgres fails if pg_hba.conf demands a certificate from a role that no policy grants.
// PostgreSQL may log each test as a failed login, so the guard tests only until one passes.
func (g *guard) checkPostgres(ctx context.Context, s *client.State) error {
	if g.hbaChecked {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	answer, err := g.startPostgresLogin(ctx, s)
	if err != nil {
		return fmt.Errorf("cannot test pg_hba.conf: %w", err)
	}
	// The message may be translated. Of this routine's refusals, only that for a missing certificate names no role.
	refusal, refused := answer.(*pgproto3.ErrorResponse)
	if refused && refusal.Routine == "ClientAuthentication" && !strings.Contains(refusal.Message, probeName) {
		return fmt.Errorf("pg_hba.conf demands a certificate from every role, which shuts other clients out of TLS; "+
			"remove `hostssl all all all cert`, %s", g.printAgain(s, "postgres"))
	}
	g.hbaChecked = true
	return nil
}

// startPostgresLogin returns PostgreSQL's first answer to a role that does not exist and has no certificate.
func (g *guard) startPostgresLogin(ctx context.Context, s *client.State) (pgproto3.BackendMessage, error) {
	raw, err := g.dialTLS(ctx, s)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(raw, &tls.Config{InsecureSkipVerify: true}) //nolint:gosec // The login holds no secret.
	defer conn.Close()
	frontend := pgproto3.NewFrontend(conn, conn)
	frontend.SetMaxBodyLen(maxRequest)
	frontend.Send(&pgproto3.StartupMessage{
		ProtocolVersion: pgproto3.ProtocolVersion30,
		Parameters:      map[string]string{"user": probeName},
	})
	if err := frontend.Flush(); err != nil {
		return nil, err
	}
	return frontend.Receive()
}
