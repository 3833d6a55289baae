// Package rpcerror carries a [ca.Error] over gRPC. The server calls [ToStatus], and a client calls [FromStatus].
package rpcerror

import (
	"maps"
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

// ToStatus converts e to a gRPC error. It leaves out the cause, which is private to the server.
func ToStatus(e *ca.Error) error {
	code := codes.Code(e.Reason.Meaning().GRPCCode)
	s := status.New(code, strings.ToValidUTF8(e.Message, "?"))
	hint := strings.ToValidUTF8(e.Hint, "?") // Protobuf would refuse all of the details, the reason included.
	info := &errdetails.ErrorInfo{
		Domain:   domain,
		Reason:   string(e.Reason),
		Metadata: map[string]string{"hint": hint, "approval": e.Approval, "request": e.Request},
	}
	maps.DeleteFunc(info.Metadata, func(_, value string) bool { return value == "" })
	details := []protoadapt.MessageV1{info}
	if e.RetryAfter > 0 {
		delay := time.Duration(e.RetryAfter) * time.Second
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(delay)})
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
			metadata := info.GetMetadata()
			e = &ca.Error{
				Reason:   ca.Reason(info.GetReason()),
				Message:  s.Message(),
				Hint:     metadata["hint"],
				Approval: metadata["approval"],
				Request:  metadata["request"],
			}
			e = e.WithCause(err)
		} else if retry, ok := detail.(*errdetails.RetryInfo); ok && e != nil {
			e.RetryAfter = int(retry.GetRetryDelay().GetSeconds())
		}
	}
	return e
}
