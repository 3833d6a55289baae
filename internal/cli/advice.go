package cli

import (
	"errors"

	"github.com/mayfly-ca/mayfly/ca"
)

// flagAdvice says which flag of `issue` and `policy explain` carries the value that a refusal is about.
// The CA's own hints name no flags, because the broker and the Go client take the same values in other ways.
var flagAdvice = map[ca.Reason]string{
	ca.WhyRequired:  "give the reason with --why TEXT",
	ca.ParamRefused: "each parameter is given as --param NAME=VALUE",
}

// withFlagAdvice adds the advice for the error's reason to its hint. It returns any other error unchanged.
func withFlagAdvice(err error) error {
	refusal, ok := errors.AsType[*ca.Error](err)
	if !ok || flagAdvice[refusal.Reason] == "" {
		return err
	}
	advised := *refusal
	if advised.Hint != "" {
		advised.Hint += "; "
	}
	advised.Hint += flagAdvice[refusal.Reason]
	return &advised
}
