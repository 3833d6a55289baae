package mcptools

import (
	"cmp"
	"context"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/mayfly-ca/mayfly/ca"
)

// maxHeaders bounds the reply's headers, in all.
const maxHeaders = 8 << 10

type request struct {
	call

	Method  string            `json:"method,omitempty" jsonschema:"GET by default"`
	Path    string            `json:"path" jsonschema:"the path and query, starting with /"`
	Headers map[string]string `json:"headers,omitempty"`
	Body    string            `json:"body,omitempty"`
}

type response struct {
	Status    int               `json:"status"`
	Headers   map[string]string `json:"headers"`
	Body      string            `json:"body"`
	Truncated bool              `json:"truncated,omitempty" jsonschema:"there was more than is shown, or bytes that are not text"`
}

func (t tools) request(ctx context.Context, in request) (out response, _ error) {
	ctx, cancel, terms := in.start(ctx)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, strings.ToUpper(cmp.Or(in.Method, http.MethodGet)), "http://destination"+strings.ReplaceAll(in.Path, " ", "%20"), strings.NewReader(in.Body))
	if err != nil || !strings.HasPrefix(in.Path, "/") {
		return out, ca.Errorf(ca.BadRequest, "the method or the path is not valid").WithHint("give a path such as /invoices?due=1, and no host")
	}
	for name, value := range in.Headers {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return out, ca.Errorf(ca.BadRequest, "the header %.63q is not valid", name).WithHint("keep each to one line")
		}
		req.Header.Set(name, value)
	}
	// The reply must be text that ends.
	req.Header.Del("Accept-Encoding")
	req.Header.Del("Upgrade")
	e, err := t.ExchangeWith(req, in.Destination, in.Host, terms)
	if err != nil {
		return out, err
	}
	defer e.Close()
	resp, err := e.RoundTrip(req.WithContext(e.Context))
	if err != nil {
		return out, err
	}
	defer resp.Body.Close()
	var body capped
	// Of a stream that outlasts the call, what came is worth having.
	if _, err = io.Copy(&body, io.LimitReader(resp.Body, maxOutput+1)); err != nil && ctx.Err() == nil {
		return out, e.Failure(err)
	}
	out = response{resp.StatusCode, map[string]string{}, body.String(), body.partial() || err != nil}
	room := maxHeaders
	for _, name := range slices.Sorted(maps.Keys(resp.Header)) {
		if value := strings.Join(resp.Header[name], ", "); len(name)+len(value) <= room {
			out.Headers[name], room = value, room-len(name)-len(value)
		} else {
			out.Truncated = true
		}
	}
	return out, nil
}
