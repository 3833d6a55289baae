package ca

import (
	"errors"
	"fmt"
	"time"
)

// A Reason says why a call failed. Reasons are stable: programs may switch on them.
type Reason string

// The reasons. docs/api.md says when each is given.
const (
	UnknownCaller  Reason = "UNKNOWN_CALLER"
	BearerInvalid  Reason = "BEARER_INVALID"
	BearerReplayed Reason = "BEARER_REPLAYED"
	SessionEnded   Reason = "SESSION_ENDED"
	SessionExpired Reason = "SESSION_EXPIRED"
	TokenInvalid   Reason = "TOKEN_INVALID"
	TokenExpired   Reason = "TOKEN_EXPIRED"
	TokenUsed      Reason = "TOKEN_USED"
	KeyInUse       Reason = "KEY_IN_USE"
	Forbidden      Reason = "FORBIDDEN"
	NotGranted     Reason = "NOT_GRANTED"
	Revoked        Reason = "REVOKED"
	RateLimited    Reason = "RATE_LIMITED"

	WhyRequired  Reason = "WHY_REQUIRED"
	ParamRefused Reason = "PARAM_REFUSED"
	OutOfOrder   Reason = "OUT_OF_ORDER"
	QuotaSpent   Reason = "QUOTA_SPENT"

	ApprovalPending  Reason = "APPROVAL_PENDING"
	ApprovalDenied   Reason = "APPROVAL_DENIED"
	ApprovalExpired  Reason = "APPROVAL_EXPIRED"
	TooManyApprovals Reason = "TOO_MANY_APPROVALS"

	CertificateExpired Reason = "CERTIFICATE_EXPIRED"

	WebhookMalformed Reason = "WEBHOOK_MALFORMED"
	WebhookForged    Reason = "WEBHOOK_FORGED"
	WebhookStale     Reason = "WEBHOOK_STALE"
	WebhookReplayed  Reason = "WEBHOOK_REPLAYED"

	BadRequest         Reason = "BAD_REQUEST"
	BadKey             Reason = "BAD_KEY"
	BadPolicy          Reason = "BAD_POLICY"
	NotFound           Reason = "NOT_FOUND"
	RemovalUnconfirmed Reason = "REMOVAL_UNCONFIRMED"
	BadStep            Reason = "BAD_STEP"
	Waiting            Reason = "WAITING"

	NoPolicy            Reason = "NO_POLICY"
	KeysUnavailable     Reason = "KEYS_UNAVAILABLE"
	RootUnsafe          Reason = "ROOT_UNSAFE"
	StoreUnavailable    Reason = "STORE_UNAVAILABLE"
	StoreBehind         Reason = "STORE_BEHIND"
	DiskFull            Reason = "DISK_FULL"
	PolicyUnsupported   Reason = "POLICY_UNSUPPORTED"
	Overloaded          Reason = "OVERLOADED"
	PlatformUnavailable Reason = "PLATFORM_UNAVAILABLE"
	IssuerUnavailable   Reason = "ISSUER_UNAVAILABLE"
	LedgerBroken        Reason = "LEDGER_BROKEN"
	Conflict            Reason = "CONFLICT"
	Internal            Reason = "INTERNAL"

	Unreachable Reason = "UNREACHABLE"

	// Only the status gives these.
	Expiring      Reason = "EXPIRING"
	GuardFailing  Reason = "GUARD_FAILING"
	SecretFailing Reason = "SECRET_FAILING"
	Unannounced   Reason = "UNANNOUNCED"
	ClockSuspect  Reason = "CLOCK_SUSPECT"

	// Only a client, a guard or a broker gives these.
	FeedStale         Reason = "FEED_STALE"
	ServerUntrusted   Reason = "SERVER_UNTRUSTED"
	ServerUnreachable Reason = "SERVER_UNREACHABLE"
	PinMismatch       Reason = "PIN_MISMATCH"
)

// Refusal reports whether the CA understood the request and said no, so that
// asking again at once is of no use.
func (r Reason) Refusal() bool {
	switch r {
	case UnknownCaller, BearerInvalid, BearerReplayed, SessionEnded, SessionExpired, TokenInvalid, TokenExpired, TokenUsed, KeyInUse,
		Forbidden, NotGranted, Revoked, RateLimited, WhyRequired, ParamRefused, OutOfOrder, QuotaSpent, ApprovalDenied, ApprovalExpired, TooManyApprovals,
		CertificateExpired, WebhookMalformed, WebhookForged, WebhookStale, WebhookReplayed:
		return true
	default:
		return false
	}
}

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
