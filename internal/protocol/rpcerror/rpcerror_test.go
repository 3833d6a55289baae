package rpcerror_test

import (
	"errors"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/protocol/rpcerror"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestAnErrorComesBackWithAllButItsCause(t *testing.T) {
	for code, want := range map[codes.Code]ca.Error{
		codes.FailedPrecondition: {
			Reason: ca.ApprovalPending, Message: "wait", Hint: "ask", Approval: "a1", RetryAfter: 3, Request: "r1",
		},
		codes.PermissionDenied: {Reason: ca.NotGranted, Message: "no"},
		codes.Unknown:          {Reason: "OF_A_LATER_RELEASE", Message: "new"},
	} {
		sent := rpcerror.ToStatus(new(want).WithCause(errors.New("private")))
		Equal(t, "the code", status.Code(sent), code)
		got := rpcerror.FromStatus(sent)
		Equal(t, "the cause", got.Unwrap(), sent)
		Equal(t, "the error", *got.WithCause(nil), want)
	}
}

func TestInvalidUTF8DoesNotLoseTheReason(t *testing.T) {
	got := rpcerror.FromStatus(rpcerror.ToStatus(ca.Errorf(ca.BadRequest, "a\xffb")))
	FailsWith(t, got, ca.BadRequest, "a?b")
}

func TestOtherErrorsAreNotTakenForTheCAs(t *testing.T) {
	for _, err := range []error{nil, errors.New("plain"), status.Error(codes.Unavailable, "from gRPC")} {
		Equal(t, "the CA's error", rpcerror.FromStatus(err), nil)
	}
}

func TestAHintThatIsNotTextKeepsItsReason(t *testing.T) {
	got := rpcerror.FromStatus(rpcerror.ToStatus(ca.Errorf(ca.NotFound, "no").WithHint("try \xff")))
	FailsWith(t, got, ca.NotFound, "try ?")
}
