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

// maxHeaders bounds the total size of the reply's headers.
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
	Truncated bool              `json:"truncated,omitempty" jsonschema:"there was more, or bytes that are not text"`
}

// build returns the HTTP request that the arguments describe. The exchange replaces its host.
func (r request) build(ctx context.Context) (*http.Request, error) {
	payload, isJSON := r.body()
	method := strings.ToUpper(cmp.Or(r.Method, http.MethodGet))
	target := "http://destination" + strings.ReplaceAll(r.Path, " ", "%20")
	req, err := http.NewRequestWithContext(ctx, method, target, strings.NewReader(payload))
	if err != nil || !strings.HasPrefix(r.Path, "/") {
		return nil, ca.Errorf(ca.BadRequest, "the method or the path is not valid").
			WithHint("give a path such as /invoices?due=1, and no host")
	}
	for name, value := range r.Headers {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, ca.Errorf(ca.BadRequest, "the header %.63q is not valid", name).
				WithHint("keep each to one line")
		}
		req.Header.Set(name, value)
	}
	if isJSON {
		if err := labelAsJSON(req.Header); err != nil {
			return nil, err
		}
	}
	// A model can read neither a compressed reply nor an upgraded connection.
	req.Header.Del("Accept-Encoding")
	req.Header.Del("Upgrade")
	return req, nil
}

func (t tools) request(ctx context.Context, in request) (out response, _ error) {
	ctx, cancel, proposed := in.start(ctx)
	defer cancel()
	req, err := in.build(ctx)
	if err != nil {
		return out, err
	}
	e, err := t.ExchangeWith(req, in.Destination, in.Host, proposed)
	if err != nil {
		return out, err
	}
	defer e.Close()
	resp, err := e.RoundTrip(req.WithContext(e.Context()))
	if err != nil {
		return out, err
	}
	defer resp.Body.Close()
	var body cappedBuffer
	// If a stream outlasts the call, the model still gets the part that arrived.
	if _, err = io.Copy(&body, io.LimitReader(resp.Body, maxOutput+1)); err != nil && ctx.Err() == nil {
		return out, e.Failure(err)
	}
	headers, complete := joinHeaders(resp.Header)
	truncated := body.partial() || err != nil || !complete
	return response{Status: resp.StatusCode, Headers: headers, Body: body.String(), Truncated: truncated}, nil
}

// joinHeaders returns one value for each header that fits within maxHeaders, and whether all of them did.
func joinHeaders(header http.Header) (joined map[string]string, complete bool) {
	joined = map[string]string{}
	room := maxHeaders
	for _, name := range slices.Sorted(maps.Keys(header)) {
		value := strings.Join(header[name], ", ")
		if size := len(name) + len(value); size <= room {
			joined[name] = value
			room -= size
		}
	}
	return joined, len(joined) == len(header)
}
