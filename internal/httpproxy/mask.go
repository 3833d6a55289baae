package httpproxy

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
)

// MaskText replaces each byte of each occurrence of the secret with an x.
func MaskText(text, secret string) string {
	return strings.ReplaceAll(text, secret, strings.Repeat("x", len(secret)))
}

func maskHeader(header map[string][]string, secret string) {
	for _, values := range header {
		for i := range values {
			values[i] = MaskText(values[i], secret)
		}
	}
}

// MaskRequest prepares a request whose reply goes to [MaskReply]. The client cannot then get the secret past
// the mask by asking for a compressed or partial reply. MaskRequest also masks the informational (1xx) replies.
func MaskRequest(req *http.Request, secret string) {
	req.Header.Del("Accept-Encoding")
	req.Header.Del("Range")
	if trace := httptrace.ContextClientTrace(req.Context()); trace != nil && trace.Got1xxResponse != nil {
		pass := trace.Got1xxResponse
		trace.Got1xxResponse = func(status int, header textproto.MIMEHeader) error {
			maskHeader(header, secret)
			return pass(status, header)
		}
	}
}

// MaskReply masks the secret wherever a reply repeats it verbatim, as error pages and debugging endpoints do.
// The reply keeps its length. The secret must not be empty, and must be shorter than 32 KiB.
func MaskReply(resp *http.Response, secret string) {
	maskHeader(resp.Header, secret)
	if resp.StatusCode == http.StatusSwitchingProtocols {
		return // The body is the upgraded connection.
	}
	resp.Body = &maskedBody{
		body:    resp.Body,
		secret:  []byte(secret),
		buffer:  buffers.Get(),
		onClose: func() { maskHeader(resp.Trailer, secret) },
	}
}

// A maskedBody holds back only the bytes that could be the start of the secret, so an
// event in a stream is passed on as soon as its line has ended.
type maskedBody struct {
	body    io.ReadCloser
	secret  []byte
	onClose func()

	buffer []byte
	ready  []byte // the part of buffer that is masked and may be read
	held   []byte // the part of buffer, after ready, that may be the start of the secret
	err    error
}

func (m *maskedBody) Read(p []byte) (int, error) {
	for len(m.ready) == 0 && m.err == nil {
		m.fill()
	}
	n := copy(p, m.ready)
	m.ready = m.ready[n:]
	if len(m.ready) > 0 {
		return n, nil
	}
	return n, m.err
}

// fill reads once from the body, and divides the held bytes and the new bytes into ready and held.
func (m *maskedBody) fill() {
	kept := copy(m.buffer, m.held)
	n, err := m.body.Read(m.buffer[kept:])
	m.ready, m.held = m.buffer[:kept+n], nil
	m.err = err

	rest := m.ready
	for i := bytes.Index(rest, m.secret); i >= 0; i = bytes.Index(rest, m.secret) {
		copy(rest[i:], bytes.Repeat([]byte("x"), len(m.secret)))
		rest = rest[i+len(m.secret):]
	}
	if errors.Is(err, io.EOF) {
		return // Nothing follows that could complete the secret.
	}
	for n := min(len(rest), len(m.secret)-1); n > 0; n-- {
		if bytes.HasSuffix(rest, m.secret[:n]) {
			m.ready, m.held = m.ready[:len(m.ready)-n], rest[len(rest)-n:]
			return
		}
	}
}

func (m *maskedBody) Close() error {
	if m.buffer != nil {
		buffers.Put(m.buffer)
		m.buffer, m.ready = nil, nil
		m.err = http.ErrBodyReadAfterClose
	}
	defer m.onClose()
	return m.body.Close()
}
