package httpproxy

import (
	"encoding/json"
	"net/http"

	"github.com/mayfly-ca/mayfly/ca"
)

// ReasonHeader holds the reason of an error that comes from the proxy itself, and not from the server behind it.
const ReasonHeader = "Mayfly-Reason"

// WriteError answers with the error as JSON, and with the status that its reason has at a proxy.
func WriteError(w http.ResponseWriter, e *ca.Error) {
	writeError(w, e.Reason.Meaning().ProxyStatus, e)
}

// WriteChallenge answers with the error as JSON, and asks the client for the proxy's password.
func WriteChallenge(w http.ResponseWriter, e *ca.Error) {
	w.Header().Set("Proxy-Authenticate", `Basic realm="mayfly"`)
	writeError(w, http.StatusProxyAuthRequired, e)
}

func writeError(w http.ResponseWriter, status int, e *ca.Error) {
	w.Header().Set(ReasonHeader, string(e.Reason))
	WriteJSON(w, status, map[string]any{"error": e})
}

// WriteJSON answers with the status and the body.
func WriteJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(body) //nolint:errchkjson // It fails only if the client has gone.
}
