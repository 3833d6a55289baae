package proxy

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/plumbing/netconn"
)

// connect answers CONNECT, which WebSocket clients and Node's fetch send even for plain HTTP.
// It opens no tunnel: the proxy serves the rest of the connection as more requests, until life ends.
func (p Proxy) connect(life context.Context, w http.ResponseWriter, r *http.Request) error {
	host, plain := strings.CutSuffix(r.Host, ":80")
	if !plain {
		return ca.Errorf(ca.NotGranted, "the broker cannot add a credential to a connection that is already encrypted").
			WithHint("use http:// or ws:// with no port; the broker adds TLS")
	}
	if host != OwnHost {
		if err := p.Session.CheckAuthority(r.Context(), r.Host); err != nil {
			return err
		}
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	if _, nested := conn.(netconn.ReadAhead); nested {
		return conn.Close() // This is a CONNECT inside a CONNECT.
	}
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
	rest := netconn.ReadAhead{Conn: conn, Reader: io.MultiReader(bytes.NewReader(early), conn)}
	p.Password = "" // The client gave the password with CONNECT, and does not repeat it.
	p.Serve(life, &singleConnListener{conn: rest})
	return nil
}

// A singleConnListener hands a server one connection that was already accepted.
type singleConnListener struct {
	conn     net.Conn
	accepted bool
}

func (l *singleConnListener) Accept() (net.Conn, error) {
	if l.accepted {
		return nil, net.ErrClosed
	}
	l.accepted = true
	return l.conn, nil
}

func (l *singleConnListener) Close() error   { return nil }
func (l *singleConnListener) Addr() net.Addr { return l.conn.LocalAddr() }
