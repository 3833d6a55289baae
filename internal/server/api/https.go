package api

import (
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/server/webhook"
)

const (
	maxHeaders = 64 << 10

	discoveryPath = ".well-known/openid-configuration"
	jwksPath      = "jwks.json"
)

func (s *service) httpServer() *http.Server {
	return &http.Server{
		Handler:           s.admitHTTP(s.route),
		MaxHeaderBytes:    maxHeaders,
		ReadHeaderTimeout: handshakeTimeout,
		ReadTimeout:       receiveTimeout,
		IdleTimeout:       idleTimeout,
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: maxStreams, WriteByteTimeout: receiveTimeout},
		// Anyone can make a handshake fail, so those errors are logged only at debug level.
		ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
	}
}

// route does not use [http.ServeMux], which redirects a path that is not in canonical form. A single redirect makes
// the platform disable a webhook endpoint.
func (s *service) route(w http.ResponseWriter, r *http.Request) {
	area, rest, _ := strings.Cut(strings.Trim(r.URL.Path, "/"), "/")
	method := http.MethodPost
	var serve func(http.ResponseWriter, *http.Request, string)
	switch area {
	case "v1":
		serve = s.serveCall
	case "webhooks":
		serve = s.serveWebhook
	case strings.Trim(engine.JWTPath, "/"):
		method = http.MethodGet
		serve = s.serveKeys
	default:
		writeError(w, errNoPath())
		return
	}
	headForGet := r.Method == http.MethodHead && method == http.MethodGet
	if r.Method != method && !headForGet {
		w.Header().Set("Allow", method)
		err := ca.Errorf(ca.BadRequest, "this path takes only %s", method).WithHint("send a %s request", method)
		writeErrorWithStatus(w, http.StatusMethodNotAllowed, err)
		return
	}
	serve(w, r, rest)
}

func errNoPath() *ca.Error {
	return ca.Errorf(ca.NotFound, "there is no such path").
		WithHint("use /v1/METHOD, /webhooks/ENVIRONMENT, or the issuer that `mayfly trust` shows")
}

// serveWebhook receives a delivery from the platform itself. Only the delivery's signature authenticates the request.
func (s *service) serveWebhook(w http.ResponseWriter, r *http.Request, environment string) {
	delivery, err := readDelivery(w, r)
	call := callInfo{method: "webhook", began: time.Now()}
	if err == nil {
		err = s.ca.ReceiveWebhook(r.Context(), environment, delivery)
	}
	reported := s.telemetry.report(r.Context(), call, err)
	switch ca.ReasonOf(err) {
	case "", ca.WebhookReplayed:
		w.WriteHeader(http.StatusNoContent)
	case ca.WebhookForged, ca.WebhookStale:
		writeErrorWithStatus(w, http.StatusUnauthorized, reported)
	default:
		writeError(w, reported)
	}
}

// readDelivery checks a delivery's headers before it reads the body.
func readDelivery(w http.ResponseWriter, r *http.Request) (d engine.Delivery, err error) {
	d = engine.Delivery{
		ID:        r.Header.Get("Webhook-Id"),
		Timestamp: r.Header.Get("Webhook-Timestamp"),
		Signature: strings.Join(r.Header.Values("Webhook-Signature"), " "),
	}
	if _, err := webhook.WellFormed(d); err != nil {
		return d, err
	}
	d.Body, err = readBody(w, r, webhook.MaxBody, ca.WebhookMalformed)
	return d, err
}

// serveKeys serves the JWKS and the discovery document of a JWT destination to anyone who knows its issuer's id.
func (s *service) serveKeys(w http.ResponseWriter, r *http.Request, path string) {
	id, document, _ := strings.Cut(path, "/")
	if document != jwksPath && document != discoveryPath {
		writeError(w, errNoPath())
		return
	}
	p, err := s.ca.Published(r.Context(), id)
	if err := s.telemetry.report(r.Context(), callInfo{method: "jwks"}, err); err != nil {
		writeError(w, err)
		return
	}
	w.Header().Set("Cache-Control", "public, max-age="+strconv.Itoa(int(p.Cache.Seconds())))
	if document == jwksPath {
		_, _ = io.WriteString(w, p.JWKS) //nolint:gosec // The CA built this JSON itself.
		return
	}
	writeJSON(w, map[string]any{
		"issuer":                                p.Issuer,
		"jwks_uri":                              p.Issuer + "/" + jwksPath,
		"response_types_supported":              []string{"id_token"},
		"subject_types_supported":               []string{"public"},
		"id_token_signing_alg_values_supported": []string{"ES256"},
	})
}

// readBody reads a body of at most limit bytes. Its errors have the given reason.
func readBody(w http.ResponseWriter, r *http.Request, limit int64, reason ca.Reason) ([]byte, error) {
	errTooLarge := func() error {
		return ca.Errorf(reason, "the body is larger than %d MiB", limit>>20).WithHint("send a smaller body")
	}
	if r.ContentLength > limit {
		return nil, errTooLarge()
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, errTooLarge()
	}
	if err != nil {
		return nil, ca.Errorf(reason, "the body did not arrive whole").WithHint("send it again")
	}
	return body, nil
}
