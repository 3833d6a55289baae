package mcptools

import (
	"cmp"
	"context"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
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
	Body    any               `json:"body,omitempty" jsonschema:"text, or an object or array to send as JSON"`
}

// requestSchema lists the types of the body, because some clients drop a tool that has an argument with no type.
func requestSchema() *jsonschema.Schema {
	schema, err := jsonschema.For[request](nil)
	if err != nil {
		panic(err) // Only a change to the type can cause this.
	}
	schema.Properties["body"].AnyOf = []*jsonschema.Schema{
		{Type: "string"},
		{Type: "object", Properties: map[string]*jsonschema.Schema{}, AdditionalProperties: &jsonschema.Schema{}},
		{Type: "array", Items: &jsonschema.Schema{Description: "any JSON value"}},
	}
	return schema
}

// body returns the text to send, and whether the model gave it as an object or an array.
func (r request) body() (text string, isJSON bool) {
	if text, isText := r.Body.(string); isText || r.Body == nil {
		return text, false
	}
	return string(r.verbatim.Body), true
}

// labelAsJSON sets the Content-Type, unless the model has chosen one that suits JSON.
func labelAsJSON(header http.Header) error {
	contentType := cmp.Or(header.Get("Content-Type"), "application/json")
	if !strings.Contains(strings.ToLower(contentType), "json") {
		return ca.Errorf(ca.BadRequest, "an object or an array is sent as JSON, not as %.63q", contentType).
			WithHint("give the body as a string, or leave out Content-Type")
	}
	header.Set("Content-Type", contentType)
	return nil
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
	payload, isJSON := in.body()
	req, err := http.NewRequestWithContext(ctx, strings.ToUpper(cmp.Or(in.Method, http.MethodGet)), "http://destination"+strings.ReplaceAll(in.Path, " ", "%20"), strings.NewReader(payload))
	if err != nil || !strings.HasPrefix(in.Path, "/") {
		return out, ca.Errorf(ca.BadRequest, "the method or the path is not valid").WithHint("give a path such as /invoices?due=1, and no host")
	}
	for name, value := range in.Headers {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return out, ca.Errorf(ca.BadRequest, "the header %.63q is not valid", name).WithHint("keep each to one line")
		}
		req.Header.Set(name, value)
	}
	if isJSON {
		if err := labelAsJSON(req.Header); err != nil {
			return out, err
		}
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
