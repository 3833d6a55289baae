package netconn_test

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/mayfly-ca/mayfly/internal/plumbing/netconn"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// A server replies with fixed bytes, and records what it is sent.
type server struct {
	io.Reader
	io.Writer
}

func TestAskPostgresForTLSReadsOneByte(t *testing.T) {
	for reply, want := range map[string]bool{"Srest": true, "Nrest": false, "Erest": false} {
		var sent bytes.Buffer
		conn := server{strings.NewReader(reply), &sent}
		Equal(t, "agreement after "+reply, Must(netconn.AskPostgresForTLS(conn))(t), want)
		Equal(t, "the request", hex.EncodeToString(sent.Bytes()), "0000000804d2162f")
		Equal(t, "what is left unread", string(Must(io.ReadAll(conn))(t)), "rest")
	}
	_, err := netconn.AskPostgresForTLS(server{strings.NewReader(""), io.Discard})
	Fails(t, err, "EOF")
}

func TestReadAheadGivesTheEarlierBytesFirst(t *testing.T) {
	near, far := net.Pipe()
	defer near.Close()
	go func() {
		defer far.Close()
		fmt.Fprint(far, "later")
	}()
	conn := netconn.ReadAhead{Conn: near, Reader: io.MultiReader(strings.NewReader("earlier "), near)}
	Equal(t, "what was read", string(Must(io.ReadAll(conn))(t)), "earlier later")
}
