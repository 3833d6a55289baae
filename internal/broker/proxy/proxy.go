// Package proxy is the broker's HTTP proxy. An agent sends it plain HTTP, and the proxy forwards each request
// over TLS with a credential. At [OwnHost] it also lists the destinations and fetches credentials ahead of use.
//
// Start at [Proxy.Serve]. The broker provides the routes and the credentials through [Session].
package proxy

import (
	"context"
	"crypto/subtle"
	"encoding/base64"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/httpproxy"
)

const (
	// OwnHost is the host at which the proxy answers for itself.
	OwnHost = "mayfly.broker"
	// User is the user name that goes with the proxy's password.
	User = "mayfly"
)

// A Session is what the proxy needs of the broker.
type Session interface {
	// CheckAuthority fails unless a URL's host and port lead to one HTTP destination of the session.
	CheckAuthority(ctx context.Context, authority string) error
	// Exchange finds the destination of r, and claims a credential for it.
	Exchange(r *http.Request, proposed Request) (Exchange, error)
	// Prepare gets a credential, and remembers the request for the SSH logins and tunnels that follow.
	Prepare(ctx context.Context, destination string, proposed Request) (Prepared, error)
	// Listing returns the session's destinations, ready to be encoded as JSON.
	Listing() (any, error)
}

// An Exchange sends one request to a destination, with a credential.
type Exchange interface {
	http.RoundTripper
	// Context ends when the session loses the right to the exchange.
	Context() context.Context
	// Failure gives a reason to an error in sending the request or in reading the reply.
	Failure(error) error
	Close()
}

// Prepared describes a credential that the broker holds. It is the reply to POST /ask/DESTINATION.
type Prepared struct {
	Usage   string    `json:"usage"`
	Login   string    `json:"login,omitempty"`
	Serial  string    `json:"serial"`
	Expires time.Time `json:"expires_at"`
}

// A Proxy serves HTTP for one session.
type Proxy struct {
	Session Session
	Log     *slog.Logger
	// Password, unless it is "", must be given by each client, because any user of the machine can reach a port.
	Password string
}

// Serve returns when l is closed. The requests under way end when ctx does.
func (p Proxy) Serve(ctx context.Context, l net.Listener) {
	handler := func(w http.ResponseWriter, r *http.Request) { p.handle(ctx, w, r) }
	_ = httpproxy.NewServer(ctx, http.HandlerFunc(handler)).Serve(l)
}

// handle answers one request. life is the context of Serve, which a connection needs once CONNECT has taken it over.
func (p Proxy) handle(life context.Context, w http.ResponseWriter, r *http.Request) {
	if !p.authorized(r) {
		httpproxy.WriteChallenge(w, p.refusal(ca.Errorf(ca.UnknownCaller, "the proxy's password is missing or wrong").
			WithHint("use the whole URL in http_proxy, which the broker's file env has")))
		return
	}
	proposed, err := takeRequest(r.Header)
	switch {
	case err != nil:
	case r.Method == http.MethodConnect:
		err = p.connect(life, w, r)
	case strings.TrimSuffix(r.Host, ":80") == OwnHost:
		err = p.serveOwnHost(w, r, proposed)
	default:
		err = p.forward(w, r, proposed)
	}
	if err != nil {
		httpproxy.WriteError(w, p.refusal(err))
	}
}

func (p Proxy) authorized(r *http.Request) bool {
	if p.Password == "" {
		return true
	}
	scheme, encoded, _ := strings.Cut(r.Header.Get("Proxy-Authorization"), " ")
	given, _ := base64.StdEncoding.DecodeString(encoded)
	return strings.EqualFold(scheme, "Basic") && subtle.ConstantTimeCompare(given, []byte(User+":"+p.Password)) == 1
}

func (p Proxy) forward(w http.ResponseWriter, r *http.Request, proposed Request) error {
	exchange, err := p.Session.Exchange(r, proposed)
	if err != nil {
		return err
	}
	defer exchange.Close()
	if err := httpproxy.Forward(exchange.Context(), w, r, exchange); err != nil {
		return exchange.Failure(err)
	}
	return nil
}

func (p Proxy) serveOwnHost(w http.ResponseWriter, r *http.Request, proposed Request) error {
	destination, isAsk := strings.CutPrefix(r.URL.Path, "/ask/")
	switch {
	case isAsk && r.Method == http.MethodPost:
		prepared, err := p.Session.Prepare(r.Context(), destination, proposed)
		if err != nil {
			return err
		}
		httpproxy.WriteJSON(w, http.StatusOK, prepared)
	case r.URL.Path == "/destinations", r.URL.Path == "/":
		list, err := p.Session.Listing()
		if err != nil {
			return err
		}
		httpproxy.WriteJSON(w, http.StatusOK, map[string]any{"destinations": list})
	default:
		return ca.Errorf(ca.BadRequest, "the broker has no such page").
			WithHint("GET /destinations, or POST /ask/DESTINATION")
	}
	return nil
}

// ListHint tells an agent that has the proxy how to find its destinations.
const ListHint = "GET http://" + OwnHost + "/destinations lists what this session may reach, and how"

// advice says how a client of the proxy acts on a refusal. The CA's hints cannot, as they serve every front end.
var advice = map[ca.Reason]string{
	ca.WhyRequired:  "put the reason in the header " + WhyHeader + ": TEXT",
	ca.ParamRefused: "parameters go in the header " + ParamsHeader + ": NAME=VALUE&NAME=VALUE",
	ca.NotGranted:   ListHint,
}

// refusal logs err, and returns it with the proxy's advice added to its hint.
func (p Proxy) refusal(err error) *ca.Error {
	e := *ca.AsError(err) // A copy, since other requests may get the same error.
	if more, found := advice[e.Reason]; found {
		e.Hint = strings.TrimPrefix(e.Hint+"; "+more, "; ")
	}
	p.Log.Info("refused a request", "reason", e.Reason, "problem", e.Message)
	return &e
}
