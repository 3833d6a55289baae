package broker

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/mayfly-ca/mayfly/ca"
)

// connect answers CONNECT, which WebSocket clients and Node's fetch send even
// for plain HTTP. It opens no tunnel: what follows is served as more requests.
func (p proxy) connect(w http.ResponseWriter, r *http.Request) error {
	host, plain := strings.CutSuffix(r.Host, ":80")
	if !plain {
		return ca.Errorf(ca.NotGranted, "the broker cannot add a credential to a connection that is already encrypted").WithHint("use http:// or ws:// with no port; the broker adds TLS")
	}
	if host != OwnHost {
		if _, _, err := p.routeFor(r.Context(), r.Host); err != nil {
			return err
		}
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	if _, nested := conn.(connected); nested {
		return conn.Close()
	}
	_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
	proxy{Broker: p.Broker}.serve(&oneConn{conn: connected{conn, io.MultiReader(bytes.NewReader(early), conn)}})
	return nil
}

// A connected is a connection after CONNECT, with what was read ahead.
type connected struct {
	net.Conn

	reader io.Reader
}

func (c connected) Read(p []byte) (int, error) { return c.reader.Read(p) }

// A oneConn is a listener for one connection that was accepted already.
type oneConn struct {
	conn  net.Conn
	given bool
}

func (l *oneConn) Accept() (net.Conn, error) {
	if l.given {
		return nil, net.ErrClosed
	}
	l.given = true
	return l.conn, nil
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return l.conn.LocalAddr() }
