package ca_test

import (
	"fmt"

	"github.com/mayfly-ca/mayfly/ca"
)

// Programs switch on the reason, and show people the message and the hint.
func ExampleReasonOf() {
	_, err := ca.ParseToken("mftok_cut-short")
	err = fmt.Errorf("starting the sandbox: %w", err)
	fmt.Println(ca.ReasonOf(err), "-", ca.AsError(err).Message)
	// Output: TOKEN_INVALID - this is not a whole enrolment token
}
