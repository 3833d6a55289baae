// Package rpcerror carries a [ca.Error] over gRPC, there and back.
package rpcerror

import (
	"cmp"
	"maps"
	"net/http"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/mayfly-ca/mayfly/ca"
)

const domain = "mayfly"

// Codes gives each reason its gRPC code.
var Codes = map[ca.Reason]codes.Code{
	ca.UnknownCaller:  codes.Unauthenticated,
	ca.BearerInvalid:  codes.Unauthenticated,
	ca.BearerReplayed: codes.Unauthenticated,
	ca.SessionEnded:   codes.Unauthenticated,
	ca.SessionExpired: codes.Unauthenticated,
	ca.TokenInvalid:   codes.Unauthenticated,
	ca.TokenExpired:   codes.Unauthenticated,
	ca.TokenUsed:      codes.Unauthenticated,
	ca.KeyInUse:       codes.PermissionDenied,
	ca.Forbidden:      codes.PermissionDenied,
	ca.NotGranted:     codes.PermissionDenied,
	ca.Revoked:        codes.PermissionDenied,
	ca.RateLimited:    codes.ResourceExhausted,

	ca.WhyRequired:  codes.PermissionDenied,
	ca.ParamRefused: codes.PermissionDenied,
	ca.OutOfOrder:   codes.PermissionDenied,
	ca.QuotaSpent:   codes.PermissionDenied,

	ca.ApprovalPending:  codes.FailedPrecondition,
	ca.ApprovalDenied:   codes.PermissionDenied,
	ca.ApprovalExpired:  codes.PermissionDenied,
	ca.TooManyApprovals: codes.ResourceExhausted,

	ca.CertificateExpired: codes.PermissionDenied,

	ca.WebhookMalformed: codes.InvalidArgument,
	ca.WebhookForged:    codes.PermissionDenied,
	ca.WebhookStale:     codes.PermissionDenied,
	ca.WebhookReplayed:  codes.AlreadyExists,

	ca.BadRequest:         codes.InvalidArgument,
	ca.BadKey:             codes.InvalidArgument,
	ca.BadPolicy:          codes.InvalidArgument,
	ca.NotFound:           codes.NotFound,
	ca.RemovalUnconfirmed: codes.FailedPrecondition,
	ca.BadStep:            codes.FailedPrecondition,
	ca.Waiting:            codes.FailedPrecondition,

	ca.NoPolicy:            codes.FailedPrecondition,
	ca.KeysUnavailable:     codes.Unavailable,
	ca.RootUnsafe:          codes.FailedPrecondition,
	ca.StoreUnavailable:    codes.Unavailable,
	ca.StoreBehind:         codes.Unavailable,
	ca.DiskFull:            codes.Unavailable,
	ca.PolicyUnsupported:   codes.Unavailable,
	ca.Overloaded:          codes.Unavailable,
	ca.PlatformUnavailable: codes.Unavailable,
	ca.IssuerUnavailable:   codes.Unavailable,
	ca.LedgerBroken:        codes.DataLoss,
	ca.Conflict:            codes.Aborted,
	ca.Internal:            codes.Internal,
	ca.Unreachable:         codes.Unavailable,
}

var httpStatuses = map[codes.Code]int{
	codes.Unauthenticated: http.StatusUnauthorized, codes.PermissionDenied: http.StatusForbidden, codes.NotFound: http.StatusNotFound,
	codes.InvalidArgument: http.StatusBadRequest, codes.FailedPrecondition: http.StatusConflict, codes.AlreadyExists: http.StatusConflict,
	codes.Aborted: http.StatusConflict, codes.ResourceExhausted: http.StatusTooManyRequests, codes.Unavailable: http.StatusServiceUnavailable,
}

// HTTPStatus returns the one that goes with a reason's gRPC code.
func HTTPStatus(reason ca.Reason) int {
	return cmp.Or(httpStatuses[Codes[reason]], http.StatusInternalServerError)
}

// ToStatus returns all of e but its cause, as a gRPC error.
func ToStatus(e *ca.Error) error {
	code, ok := Codes[e.Reason]
	if !ok {
		code = codes.Unknown // Never the zero code, which is success.
	}
	s := status.New(code, strings.ToValidUTF8(e.Message, "?"))
	info := &errdetails.ErrorInfo{Domain: domain, Reason: string(e.Reason), Metadata: map[string]string{"hint": e.Hint, "approval": e.Approval, "request": e.Request}}
	maps.DeleteFunc(info.Metadata, func(_, value string) bool { return value == "" })
	details := []protoadapt.MessageV1{info}
	if e.RetryAfter > 0 {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(time.Duration(e.RetryAfter) * time.Second)})
	}
	if detailed, err := s.WithDetails(details...); err == nil {
		s = detailed
	}
	return s.Err()
}

// FromStatus returns the error that the CA sent, with the gRPC error as its
// cause, or nil if err came from gRPC itself.
func FromStatus(err error) (e *ca.Error) {
	s := status.Convert(err)
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetDomain() == domain {
			more := info.GetMetadata()
			e = (&ca.Error{Reason: ca.Reason(info.GetReason()), Message: s.Message(), Hint: more["hint"], Approval: more["approval"], Request: more["request"]}).WithCause(err)
		} else if retry, ok := detail.(*errdetails.RetryInfo); ok && e != nil {
			e.RetryAfter = int(retry.GetRetryDelay().GetSeconds())
		}
	}
	return e
}
