package api

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/mayfly-ca/mayfly/ca"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestAJSONErrorHasItsStatusAndNoCause(t *testing.T) {
	w := httptest.NewRecorder()
	writeError(w, ca.Errorf(ca.RateLimited, "too many\xff").WithRetry(time.Second, "").WithCause(errors.New("private")))
	Equal(t, "the status", w.Code, http.StatusTooManyRequests)
	Equal(t, "Retry-After", w.Header().Get("Retry-After"), "2")
	Equal(t, "the body", w.Body.String(),
		`{"error":{"reason":"RATE_LIMITED","message":"too many?","hint":"try again in 2s","retry_after":2}}`+"\n")
}

func TestTheErrorOfACallThatWasCutOff(t *testing.T) {
	Equal(t, "the gRPC code", status.Code(grpcError(context.DeadlineExceeded)), codes.DeadlineExceeded)
	w := httptest.NewRecorder()
	writeError(w, context.Canceled)
	Equal(t, "the HTTP status", w.Code, http.StatusServiceUnavailable)
	Contains(t, w.Body.String(), string(ca.Unreachable))
}
