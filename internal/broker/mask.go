package broker

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
)

// signatureOf returns the part of a JWT that makes it a credential.
func signatureOf(token string) string { return token[strings.LastIndexByte(token, '.')+1:] }

func maskText(text, token string) string {
	secret := signatureOf(token)
	return strings.ReplaceAll(text, secret, strings.Repeat("x", len(secret)))
}

func maskHeader(header map[string][]string, token string) {
	for _, values := range header {
		for i := range values {
			values[i] = maskText(values[i], token)
		}
	}
}

// maskRequest keeps the agent from having a reply packed or cut in two, and masks those that come before the last.
func maskRequest(req *http.Request, token string) {
	req.Header.Del("Accept-Encoding")
	req.Header.Del("Range")
	if trace := httptrace.ContextClientTrace(req.Context()); trace != nil && trace.Got1xxResponse != nil {
		pass := trace.Got1xxResponse
		trace.Got1xxResponse = func(status int, header textproto.MIMEHeader) error {
			maskHeader(header, token)
			return pass(status, header)
		}
	}
}

// maskReply blots out the token wherever a reply repeats it as it is, as error
// pages and debugging endpoints do. The reply keeps its length.
func maskReply(resp *http.Response, token string) {
	maskHeader(resp.Header, token)
	if resp.StatusCode == http.StatusSwitchingProtocols {
		return // The body is the connection.
	}
	resp.Body = &maskedBody{body: resp.Body, secret: []byte(signatureOf(token)), buffer: buffers.Get(), closed: func() { maskHeader(resp.Trailer, token) }}
}

// A maskedBody holds back only what could be the start of the secret, so an
// event in a stream is passed on as soon as its line has ended.
type maskedBody struct {
	body   io.ReadCloser
	secret []byte
	closed func()

	buffer      []byte
	ready, held []byte // one after the other in buffer
	err         error
}

func (m *maskedBody) Read(p []byte) (int, error) {
	for len(m.ready) == 0 && m.err == nil {
		m.fill()
	}
	n := copy(p, m.ready)
	if m.ready = m.ready[n:]; len(m.ready) > 0 {
		return n, nil
	}
	return n, m.err
}

func (m *maskedBody) fill() {
	kept := copy(m.buffer, m.held)
	n, err := m.body.Read(m.buffer[kept:])
	m.ready, m.held, m.err = m.buffer[:kept+n], nil, err
	rest := m.ready
	for i := bytes.Index(rest, m.secret); i >= 0; i = bytes.Index(rest, m.secret) {
		rest = rest[i+copy(rest[i:], bytes.Repeat([]byte("x"), len(m.secret))):]
	}
	for n := min(len(rest), len(m.secret)-1); n > 0 && !errors.Is(err, io.EOF); n-- {
		if bytes.HasSuffix(rest, m.secret[:n]) {
			m.ready, m.held = m.ready[:len(m.ready)-n], rest[len(rest)-n:]
			return
		}
	}
}

func (m *maskedBody) Close() error {
	if m.buffer != nil {
		buffers.Put(m.buffer)
		m.buffer, m.ready, m.err = nil, nil, http.ErrBodyReadAfterClose
	}
	defer m.closed()
	return m.body.Close()
}
