// Package netconn has the steps that several programs take on a connection before they speak its protocol.
package netconn

import (
	"encoding/binary"
	"io"
	"net"
)

// PostgresSSLRequest is the code of the message with which a PostgreSQL client asks for TLS.
const PostgresSSLRequest = 1234<<16 | 5679

// AskPostgresForTLS sends an SSLRequest, and reports whether the server agrees. It reads one byte and no more,
// so nothing that was sent in the clear can pass for part of the TLS connection.
func AskPostgresForTLS(conn io.ReadWriter) (agreed bool, err error) {
	if err := binary.Write(conn, binary.BigEndian, [2]uint32{8, PostgresSSLRequest}); err != nil {
		return false, err
	}
	var answer [1]byte
	_, err = io.ReadFull(conn, answer[:])
	return answer[0] == 'S', err
}

// A ReadAhead is a connection from which some bytes were already read. Its reads come from Reader,
// which gives those bytes and then the rest of the connection.
type ReadAhead struct {
	net.Conn

	Reader io.Reader
}

// Read reads from c.Reader.
func (c ReadAhead) Read(p []byte) (int, error) { return c.Reader.Read(p) }
