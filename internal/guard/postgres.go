package guard

import (
	"context"
	"crypto/tls"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/mayfly-ca/mayfly/ca/client"
)

func isPostgres(s *client.State) bool { return s.GetDestination().GetProtocol() == "postgres" }

// checkPostgres fails if pg_hba.conf demands a certificate from a role that no policy grants.
// PostgreSQL may log each test as a failed login, so the guard stops testing once a test has passed.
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
	// The message may be translated, so its words cannot be matched. Of the errors from PostgreSQL's routine
	// ClientAuthentication, only the one for a missing certificate does not name the role.
	refusal, refused := answer.(*pgproto3.ErrorResponse)
	if refused && refusal.Routine == "ClientAuthentication" && !strings.Contains(refusal.Message, testClientName) {
		return fmt.Errorf("pg_hba.conf demands a certificate from every role, "+
			"which shuts other clients out of TLS; remove `hostssl all all all cert`, %s",
			g.reinstallHint(s, "postgres"))
	}
	g.hbaChecked = true
	return nil
}

// startPostgresLogin returns PostgreSQL's first answer to a role that does not exist and has no certificate.
func (g *guard) startPostgresLogin(ctx context.Context, s *client.State) (pgproto3.BackendMessage, error) {
	raw, err := g.dialForTLS(ctx, s)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(raw, &tls.Config{InsecureSkipVerify: true}) //nolint:gosec // The login holds no secret.
	defer conn.Close()
	frontend := pgproto3.NewFrontend(conn, conn)
	frontend.SetMaxBodyLen(maxRequest)
	frontend.Send(&pgproto3.StartupMessage{
		ProtocolVersion: pgproto3.ProtocolVersion30,
		Parameters:      map[string]string{"user": testClientName},
	})
	if err := frontend.Flush(); err != nil {
		return nil, err
	}
	return frontend.Receive()
}
