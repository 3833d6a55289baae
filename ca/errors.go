package ca

import (
	"errors"
	"fmt"
	"time"
)

// An Error is a failure that may be shown to any caller. Its cause may not: it
// is for the server's log and for operators, through [errors.Unwrap].
type Error struct {
	Reason  Reason `json:"reason,omitempty"`
	Message string `json:"message"`        // what happened
	Hint    string `json:"hint,omitempty"` // the remedy
	// Approval is the id of the request that waits, or that was denied.
	Approval string `json:"approval,omitempty"`

	// RetryAfter, unless zero, is how many seconds to wait before asking again.
	RetryAfter int `json:"retry_after,omitempty"`
	// Request is the id under which the server has logged the cause, if it has.
	Request string `json:"request,omitempty"`

	cause error
}

// Errorf returns an error with that reason and message.
func Errorf(reason Reason, format string, args ...any) *Error {
	return &Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// WithHint sets the remedy and returns e.
func (e *Error) WithHint(format string, args ...any) *Error {
	e.Hint = fmt.Sprintf(format, args...)
	return e
}

// WithRetry says when to ask again, also in the remedy, and returns e.
func (e *Error) WithRetry(wait time.Duration, more string) *Error {
	e.RetryAfter = int(wait/time.Second) + 1
	return e.WithHint("try again in %ds%s", e.RetryAfter, more)
}

// WithCause sets the private cause and returns e.
func (e *Error) WithCause(err error) *Error {
	e.cause = err
	return e
}

func (e *Error) Error() string {
	if e.Hint == "" {
		return e.Message
	}
	return e.Message + "; " + e.Hint
}

func (e *Error) Unwrap() error { return e.cause }

// AsError returns the [Error] in err's chain. Any other error becomes the
// private cause of an [Internal] one.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return Errorf(Internal, "the CA met an unexpected error").WithHint("the server's log has the cause").WithCause(err)
}

// ReasonOf returns the reason of err, or "" for nil.
func ReasonOf(err error) Reason {
	if err == nil {
		return ""
	}
	return AsError(err).Reason
}
