package proxy

import (
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/mayfly-ca/mayfly/ca"
)

// The headers in which an agent gives the broker its reason and its parameters. No server sees them.
const (
	WhyHeader    = "Mayfly-Why"
	ParamsHeader = "Mayfly-Params"
)

// A Request is what an agent gave in [WhyHeader] and [ParamsHeader].
type Request struct {
	Why    string
	Params map[string]string
}

// takeRequest reads the broker's own headers, and removes them. The result is valid UTF-8, as the CA's API requires.
func takeRequest(header http.Header) (Request, error) {
	proposed := Request{Why: strings.ToValidUTF8(header.Get(WhyHeader), "\ufffd")}
	query := strings.Join(header[ParamsHeader], "&")
	delete(header, WhyHeader)
	delete(header, ParamsHeader)
	if query == "" {
		return proposed, nil
	}
	values, err := url.ParseQuery(query)
	if err != nil {
		return Request{}, unreadableParams()
	}
	proposed.Params = map[string]string{}
	for name, list := range values {
		if len(list) != 1 || !utf8.ValidString(name) || !utf8.ValidString(list[0]) {
			return Request{}, unreadableParams()
		}
		proposed.Params[name] = list[0]
	}
	return proposed, nil
}

func unreadableParams() error {
	return ca.Errorf(ca.BadRequest, "%s cannot be read", ParamsHeader).
		WithHint("write it like a URL's query, in UTF-8 and with each name once: order=A-1&amount=1200")
}
