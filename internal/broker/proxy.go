package broker

import (
	"context"
	"crypto/subtle"
	"encoding/base64"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/mayfly-ca/mayfly/ca"
)

// OwnHost is the host at which the proxy answers for itself.
const OwnHost = "mayfly.broker"

const (
	whyHeader    = "Mayfly-Why"
	paramsHeader = "Mayfly-Params"
	reasonHeader = "Mayfly-Reason"
	proxyUser    = "mayfly"
)

// Whatever goes wrong on a connection, its client is told or has gone.
var quiet = log.New(io.Discard, "", 0)

// A proxy serves HTTP on one listener.
type proxy struct {
	*Broker

	password string // unless "", what a client must give: any user of the machine can reach a port
}

func (p proxy) serve(l net.Listener) {
	server := &http.Server{
		Handler: p, BaseContext: func(net.Listener) context.Context { return p.life },
		ReadHeaderTimeout: connectTimeout, MaxHeaderBytes: maxHeaders, ErrorLog: quiet, DisableGeneralOptionsHandler: true,
	}
	_ = server.Serve(l) // It returns when l is closed.
}

func (p proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !p.authorized(r) {
		w.Header().Set("Proxy-Authenticate", `Basic realm="mayfly"`)
		p.refuse(w, ca.Errorf(ca.UnknownCaller, "the proxy's password is missing or wrong").WithHint("use the whole URL in http_proxy, which the broker's file env has"))
		return
	}
	terms, err := takeTerms(r.Header)
	switch {
	case err != nil:
	case r.Method == http.MethodConnect:
		err = p.connect(w, r)
	case strings.TrimSuffix(r.Host, ":80") == OwnHost:
		err = p.answer(w, r, terms)
	default:
		err = p.forward(w, r, terms)
	}
	if err != nil {
		p.refuse(w, err)
	}
}

func (p proxy) authorized(r *http.Request) bool {
	scheme, encoded, _ := strings.Cut(r.Header.Get("Proxy-Authorization"), " ")
	given, _ := base64.StdEncoding.DecodeString(encoded)
	return p.password == "" || strings.EqualFold(scheme, "Basic") && subtle.ConstantTimeCompare(given, []byte(proxyUser+":"+p.password)) == 1
}

// takeTerms takes the agent's headers for the broker out of its request.
func takeTerms(header http.Header) (Request, error) {
	terms, query := Request{Why: strings.ToValidUTF8(header.Get(whyHeader), "\ufffd")}, strings.Join(header[paramsHeader], "&")
	delete(header, whyHeader)
	delete(header, paramsHeader)
	if query == "" {
		return terms, nil
	}
	values, err := url.ParseQuery(query)
	readable := err == nil
	terms.Params = map[string]string{}
	for name, list := range values {
		terms.Params[name] = list[0]
		readable = readable && len(list) == 1 && utf8.ValidString(name) && utf8.ValidString(list[0])
	}
	if !readable {
		return terms, ca.Errorf(ca.BadRequest, "%s cannot be read", paramsHeader).WithHint("write it like a URL's query, in UTF-8 and with each name once: order=A-1&amount=1200")
	}
	return terms, nil
}

func (p proxy) forward(w http.ResponseWriter, r *http.Request, terms Request) (err error) {
	route, host, err := p.routeFor(r.Context(), r.Host)
	if err != nil {
		return err
	}
	e, err := p.exchange(r, route, host, terms)
	if err != nil {
		return err
	}
	defer e.Close()
	if r.ContentLength != 0 {
		_ = http.NewResponseController(w).EnableFullDuplex() // A server may answer before it has read all.
	}
	(&httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.RawQuery = r.In.URL.RawQuery },
		Transport: e, BufferPool: &buffers, ErrorLog: quiet,
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, failure error) { err = e.Failure(failure) },
	}).ServeHTTP(w, r.WithContext(e.Context))
	if err == nil && e.Context.Err() != nil {
		panic(http.ErrAbortHandler) // A reply that was cut must not look whole, even if the server had time to end it.
	}
	return err
}

type bufferPool struct{ pool sync.Pool }

const bufferSize = 32 << 10

var buffers = bufferPool{sync.Pool{New: func() any { return new([bufferSize]byte) }}}

func (p *bufferPool) Get() []byte  { return p.pool.Get().(*[bufferSize]byte)[:] } //nolint:forcetypeassert // Nothing else is put there.
func (p *bufferPool) Put(b []byte) { p.pool.Put((*[bufferSize]byte)(b)) }

// answer serves the broker's own host.
func (p proxy) answer(w http.ResponseWriter, r *http.Request, terms Request) error {
	if name, asks := strings.CutPrefix(r.URL.Path, "/ask/"); asks && r.Method == http.MethodPost {
		route, err := p.route(r.Context(), name)
		if err != nil {
			return err
		}
		cred, err := p.prepare(r.Context(), route, terms)
		if err == nil {
			reply(w, http.StatusOK, struct {
				Usage   string    `json:"usage"`
				Login   string    `json:"login,omitempty"`
				Serial  string    `json:"serial"`
				Expires time.Time `json:"expires_at"`
			}{route.usage(), cred.login, cred.serial, cred.expires.UTC().Truncate(time.Second)})
		}
		return err
	}
	if r.URL.Path != "/destinations" && r.URL.Path != "/" {
		return ca.Errorf(ca.BadRequest, "the broker has no such page").WithHint("GET /destinations, or POST /ask/DESTINATION")
	}
	list, err := p.Destinations()
	if err == nil {
		reply(w, http.StatusOK, map[string]any{"destinations": list})
	}
	return err
}

func (p proxy) refuse(w http.ResponseWriter, err error) {
	e := *ca.AsError(err)
	status := e.Reason.Meaning().ProxyStatus
	if w.Header().Get("Proxy-Authenticate") != "" {
		status = http.StatusProxyAuthRequired
	}
	e.Hint = inHeaders.Replace(e.Hint)
	p.log.Info("refused a request", "reason", e.Reason, "problem", e.Message)
	w.Header().Set(reasonHeader, string(e.Reason))
	reply(w, status, map[string]any{"error": e})
}

// inHeaders rewords the CA's hints, which speak of `mayfly issue`.
var inHeaders = strings.NewReplacer("--why ", "the header "+whyHeader+": ", "--param ", "the header "+paramsHeader+": ")

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(body) //nolint:errchkjson // Only a client that has gone makes it fail.
}
