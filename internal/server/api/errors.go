package api

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"

	"google.golang.org/grpc/status"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/protocol/rpcerror"
)

// grpcError converts a result of [telemetry.report] to a gRPC status. It returns nil for nil.
func grpcError(err error) error {
	if err == nil {
		return nil
	}
	if e, ok := errors.AsType[*ca.Error](err); ok {
		return rpcerror.ToStatus(e)
	}
	return status.FromContextError(err).Err()
}

// publicError returns what an HTTP client is told of an error that is a [ca.Error] or the error of the call's context.
func publicError(err error) ca.Error {
	e, ok := errors.AsType[*ca.Error](err)
	if !ok {
		e = ca.Errorf(ca.Unreachable, "the call was cut off").WithHint("try again")
	}
	public := *e
	public.Message = strings.ToValidUTF8(e.Message, "?")
	return public
}

// writeError writes err as JSON, in the command line's format and with the HTTP status of its reason.
func writeError(w http.ResponseWriter, err error) {
	writeErrorWithStatus(w, publicError(err).Reason.Meaning().HTTPStatus, err)
}

func writeErrorWithStatus(w http.ResponseWriter, httpStatus int, err error) {
	e := publicError(err)
	if e.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(e.RetryAfter))
	}
	w.WriteHeader(httpStatus)
	writeJSON(w, map[string]any{"error": &e})
}

func writeJSON(w io.Writer, v map[string]any) {
	_ = json.NewEncoder(w).Encode(v) //nolint:errchkjson // It fails only if the caller has left.
}
