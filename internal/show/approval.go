package show

import (
	"fmt"

	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// These sentences tell an approver what an approval for one credential allows. The CA cannot tell whether a session
// uses a broker, so approvers see both.
const (
	OnceWithBroker    = "Through a broker, the one credential serves one request, login or connection."
	OnceWithoutBroker = "An agent that holds the credential itself can use it any number of times until it expires."
)

// Approved returns the sentence that tells an approver what the approval allows.
func Approved(a *pb.Approval) string {
	what := "one credential"
	if a.GetPeriod() {
		what = "credentials"
	}
	return fmt.Sprintf("Approved: %s may have %s for %s, until %s.",
		a.GetAgent(), what, a.GetDestination(), Time(a.GetExpiresAt()))
}

// Denied returns the sentence that tells an approver what the denial does.
func Denied(a *pb.Approval) string {
	return "Denied. The session cannot ask for the same again until " + Time(a.GetExpiresAt()) + "."
}
