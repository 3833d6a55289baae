package tunnel

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/plumbing/netconn"
)

// A startup message of PostgreSQL's protocol begins with its length, and then has a version or a request's code.
const (
	cancelRequest = 1234<<16 | 5678
	gssRequest    = 1234<<16 | 5680

	maxStartup     = 10000 // the server's own limit, in bytes
	startupTimeout = 10 * time.Second
)

const invalidAuthorization = "28000" // an SQLSTATE

var errNotPostgres = errors.New("the client does not speak PostgreSQL's protocol")

// ServePostgres reads a client's startup message, and calls carry to take the connection to the server.
// carry must send that message first. It may fail only before it has written to conn, because the client
// is then sent the error. needsLogin is false for a request to cancel a query, which must not use up a quota.
func ServePostgres(conn net.Conn, carry func(startup []byte, needsLogin bool) error) error {
	startup, err := declineEncryption(conn)
	if err != nil {
		return nil //nolint:nilerr // The client only probed the socket, or insists on TLS and tells its user so.
	}
	err = carry(startup, codeOf(startup) != cancelRequest)
	if err != nil {
		writeRefusal(conn, ca.AsError(err))
	}
	return err
}

// declineEncryption answers no to a client's requests for TLS and GSSAPI, and returns its first other message.
func declineEncryption(conn net.Conn) ([]byte, error) {
	_ = conn.SetReadDeadline(time.Now().Add(startupTimeout))
	defer func() { _ = conn.SetReadDeadline(time.Time{}) }()
	for range 3 { // There is one turn for each sort of encryption, and one for the message itself.
		message, err := readStartup(conn)
		if err != nil {
			return nil, err
		}
		if code := codeOf(message); code != netconn.PostgresSSLRequest && code != gssRequest {
			return message, nil
		}
		if _, err := conn.Write([]byte{'N'}); err != nil {
			return nil, err
		}
	}
	return nil, errNotPostgres
}

// readStartup returns one whole message, with its length.
func readStartup(r io.Reader) ([]byte, error) {
	var length uint32
	if err := binary.Read(r, binary.BigEndian, &length); err != nil {
		return nil, err
	}
	if length < 8 || length > maxStartup {
		return nil, errNotPostgres
	}
	message := make([]byte, length)
	binary.BigEndian.PutUint32(message, length)
	_, err := io.ReadFull(r, message[4:])
	return message, err
}

func codeOf(startup []byte) uint32 { return binary.BigEndian.Uint32(startup[4:]) }

// writeRefusal sends e in the form of a server's refusal of a login, which psql and drivers show.
func writeRefusal(w io.Writer, e *ca.Error) {
	clean := strings.NewReplacer("\x00", "").Replace // A NUL would end its field, and start another.
	refusal := pgproto3.ErrorResponse{
		Severity:            "FATAL",
		SeverityUnlocalized: "FATAL",
		Code:                invalidAuthorization,
		Message:             fmt.Sprintf("mayfly: %s (%s)", clean(e.Message), e.Reason),
		Hint:                clean(e.Hint),
	}
	if message, err := refusal.Encode(nil); err == nil {
		_, _ = w.Write(message)
	}
}
