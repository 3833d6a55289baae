package api

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/protocol/rpcerror"
	"github.com/mayfly-ca/mayfly/internal/server/webhook"
)

const (
	maxHeaders = 64 << 10

	discoveryPath = ".well-known/openid-configuration"
	jwksPath      = "jwks.json"
)

func (s *service) httpServer() *http.Server {
	return &http.Server{
		Handler: s.admitHTTP(s.route), MaxHeaderBytes: maxHeaders,
		ReadHeaderTimeout: handshakeTimeout, ReadTimeout: receiveTimeout, IdleTimeout: idleTimeout, HTTP2: &http.HTTP2Config{MaxConcurrentStreams: maxStreams, WriteByteTimeout: receiveTimeout},
		ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug), // Anyone can fail a handshake.
	}
}

// route is no [http.ServeMux], which redirects a path that it would spell
// otherwise. One redirect makes the platform disable a webhook endpoint.
func (s *service) route(w http.ResponseWriter, r *http.Request) {
	area, rest, _ := strings.Cut(strings.Trim(r.URL.Path, "/"), "/")
	method, serve := http.MethodPost, s.serveCall
	switch area {
	case "v1":
	case "webhooks":
		serve = s.serveWebhook
	case strings.Trim(engine.JWTPath, "/"):
		method, serve = http.MethodGet, s.serveKeys
	default:
		writeError(w, 0, errNoPath())
		return
	}
	if r.Method != method && (r.Method != http.MethodHead || method != http.MethodGet) {
		w.Header().Set("Allow", method)
		writeError(w, http.StatusMethodNotAllowed, ca.Errorf(ca.BadRequest, "this path takes only %s", method).WithHint("send that"))
		return
	}
	serve(w, r, rest)
}

func errNoPath() *ca.Error {
	return ca.Errorf(ca.NotFound, "there is no such path").WithHint("use /v1/METHOD, /webhooks/ENVIRONMENT, or the issuer that `mayfly trust` shows")
}

// serveWebhook takes a delivery from the platform itself, whose signature is all its authority.
func (s *service) serveWebhook(w http.ResponseWriter, r *http.Request, environment string) {
	d := engine.Delivery{ID: r.Header.Get("Webhook-Id"), Timestamp: r.Header.Get("Webhook-Timestamp"), Signature: strings.Join(r.Header.Values("Webhook-Signature"), " ")}
	_, err := webhook.WellFormed(d)
	if err == nil {
		d.Body, err = readBody(w, r, webhook.MaxBody, ca.WebhookMalformed)
	}
	call := entry{method: "webhook", began: time.Now()}
	if err == nil {
		err = s.ca.ReceiveWebhook(r.Context(), environment, d)
	}
	switch reason, told := ca.ReasonOf(err), s.journal.report(r.Context(), call, err); reason {
	case "", ca.WebhookReplayed:
		w.WriteHeader(http.StatusNoContent)
	case ca.WebhookForged, ca.WebhookStale:
		writeStatus(w, http.StatusUnauthorized, told)
	default:
		writeStatus(w, 0, told)
	}
}

// serveKeys answers anyone, for the issuer whose id they know.
func (s *service) serveKeys(w http.ResponseWriter, r *http.Request, path string) {
	id, document, _ := strings.Cut(path, "/")
	if document != jwksPath && document != discoveryPath {
		writeError(w, 0, errNoPath())
		return
	}
	p, err := s.ca.Published(r.Context(), id)
	if err = s.journal.report(r.Context(), entry{method: "jwks"}, err); err != nil {
		writeStatus(w, 0, err)
		return
	}
	w.Header().Set("Cache-Control", "public, max-age="+strconv.Itoa(int(p.Cache.Seconds())))
	if document == jwksPath {
		_, _ = io.WriteString(w, p.JWKS) //nolint:gosec // JSON of the CA's own making.
		return
	}
	writeJSON(w, map[string]any{
		"issuer": p.Issuer, "jwks_uri": p.Issuer + "/" + jwksPath,
		"response_types_supported": []string{"id_token"}, "subject_types_supported": []string{"public"}, "id_token_signing_alg_values_supported": []string{"ES256"},
	})
}

func readBody(w http.ResponseWriter, r *http.Request, limit int64, reason ca.Reason) ([]byte, error) {
	var (
		body []byte
		err  error = &http.MaxBytesError{}
	)
	if r.ContentLength <= limit {
		body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, ca.Errorf(reason, "the body is larger than %d MiB", limit>>20).WithHint("send less")
	} else if err != nil {
		return nil, ca.Errorf(reason, "the body did not arrive whole").WithHint("send it again")
	}
	return body, nil
}

// writeStatus is writeError for what has become a gRPC status.
func writeStatus(w http.ResponseWriter, status int, err error) {
	e := rpcerror.FromStatus(err)
	if e == nil {
		e = ca.Errorf(ca.Unreachable, "the call was cut off").WithHint("try again")
	}
	writeError(w, status, e)
}

// writeError writes e as the command line does. A status of 0 means the one that goes with its reason.
func writeError(w http.ResponseWriter, status int, e *ca.Error) {
	if e.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(e.RetryAfter))
	}
	w.WriteHeader(cmp.Or(status, e.Reason.Meaning().HTTPStatus))
	writeJSON(w, map[string]any{"error": e})
}

func writeJSON(w io.Writer, v map[string]any) {
	_ = json.NewEncoder(w).Encode(v) //nolint:errchkjson // It fails only if the caller has left.
}
