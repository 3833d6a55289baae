package broker

import (
	"bytes"
	"io"
	"net/http"
	"strings"

	"golang.org/x/text/transform"
)

// signatureOf returns the part of a JWT that makes it a credential.
func signatureOf(token string) string { return token[strings.LastIndexByte(token, '.')+1:] }

func maskText(text, token string) string {
	secret := signatureOf(token)
	return strings.ReplaceAll(text, secret, strings.Repeat("x", len(secret)))
}

// maskReply blots out the token wherever a reply repeats it as it is, as error
// pages and debugging endpoints do. The reply keeps its length.
func maskReply(resp *http.Response, token string) {
	maskHeader := func(header http.Header) {
		for _, values := range header {
			for i := range values {
				values[i] = maskText(values[i], token)
			}
		}
	}
	if maskHeader(resp.Header); resp.StatusCode == http.StatusSwitchingProtocols {
		return // The body is the connection.
	}
	resp.Body = maskedBody{transform.NewReader(resp.Body, masker{secret: []byte(signatureOf(token))}), resp.Body, func() { maskHeader(resp.Trailer) }}
}

type maskedBody struct {
	io.Reader

	inner        io.Closer
	maskTrailers func()
}

func (b maskedBody) Close() error {
	defer b.maskTrailers()
	return b.inner.Close()
}

// A masker holds back only what could be the start of the secret, so an event
// in a stream is passed on as soon as its line has ended.
type masker struct {
	transform.NopResetter

	secret []byte
}

func (m masker) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	n := copy(dst, src)
	if n < len(src) {
		atEOF, err = false, transform.ErrShortDst
	}
	rest := dst[:n]
	for i := bytes.Index(rest, m.secret); i >= 0; i = bytes.Index(rest, m.secret) {
		rest = rest[i+copy(rest[i:], bytes.Repeat([]byte("x"), len(m.secret))):]
	}
	for held := min(len(rest), len(m.secret)-1); held > 0 && !atEOF; held-- {
		if bytes.HasSuffix(rest, m.secret[:held]) {
			if err == nil {
				err = transform.ErrShortSrc
			}
			return n - held, n - held, err
		}
	}
	return n, n, err
}
