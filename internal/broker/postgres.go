package broker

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
)

// Each opening message of PostgreSQL's protocol starts with its length and one of these, or a version.
const (
	cancelRequest = 1234<<16 | 5678
	sslRequest    = 1234<<16 | 5679
	gssRequest    = 1234<<16 | 5680

	maxOpening = 10000 // the server's own limit
)

const invalidAuthorization = "28000" // an SQLSTATE

// declineTLS tells a client to go on in the clear, and returns its first other message.
func declineTLS(conn net.Conn) ([]byte, error) {
	_ = conn.SetReadDeadline(time.Now().Add(connectTimeout))
	defer func() { _ = conn.SetReadDeadline(time.Time{}) }()
	for range 3 { // One for each sort of encryption, and the message itself.
		message, err := readOpening(conn)
		if err != nil {
			return nil, err
		}
		if code := binary.BigEndian.Uint32(message[4:]); code != sslRequest && code != gssRequest {
			return message, nil
		}
		if _, err := conn.Write([]byte{'N'}); err != nil {
			return nil, err
		}
	}
	return nil, errNotPostgres
}

var errNotPostgres = errors.New("the client does not speak PostgreSQL's protocol")

func readOpening(r io.Reader) ([]byte, error) {
	var length uint32
	if err := binary.Read(r, binary.BigEndian, &length); err != nil {
		return nil, err
	} else if length < 8 || length > maxOpening {
		return nil, errNotPostgres
	}
	message := make([]byte, length)
	binary.BigEndian.PutUint32(message, length)
	_, err := io.ReadFull(r, message[4:])
	return message, err
}

func isCancel(message []byte) bool { return binary.BigEndian.Uint32(message[4:]) == cancelRequest }

// askForTLS reads one byte and no more, so nothing that was sent in the clear can pass for the server's.
func askForTLS(conn net.Conn) error {
	if err := binary.Write(conn, binary.BigEndian, [2]uint32{8, sslRequest}); err != nil {
		return err
	}
	var answer [1]byte
	if _, err := io.ReadFull(conn, answer[:]); err != nil || answer[0] == 'S' {
		return err
	}
	return ca.Errorf(ca.ServerUntrusted, "the server offers no TLS, and was sent nothing").WithHint("an operator must set it up as `mayfly trust DESTINATION --for postgres` says")
}

// tellPostgres sends e as a server's refusal to log in, which psql and drivers show.
func tellPostgres(w io.Writer, e *ca.Error) {
	clean := strings.NewReplacer("\x00", "").Replace // A NUL would end its field, and start another.
	refusal := pgproto3.ErrorResponse{
		Severity: "FATAL", SeverityUnlocalized: "FATAL", Code: invalidAuthorization,
		Message: fmt.Sprintf("mayfly: %s (%s)", clean(e.Message), e.Reason), Hint: clean(e.Hint),
	}
	if message, err := refusal.Encode(nil); err == nil {
		_, _ = w.Write(message)
	}
}
