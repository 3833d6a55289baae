package ca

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
