package ca

// A Meaning is how a [Reason] shows at each of Mayfly's interfaces, and whether to ask again.
type Meaning struct {
	GRPCCode    uint32 // the status code of a gRPC call
	HTTPStatus  int    // the status of a call to the CA's JSON API
	ProxyStatus int    // the status with which the broker answers an agent's HTTP request
	ExitStatus  int    // the exit status of the mayfly command
	Retry       Retry
}

// The exit statuses of the mayfly command for an error with a reason.
const (
	ExitFailed  = 1
	ExitRefused = 3
	ExitWaiting = 4 // someone else has to act first
)

// Retry is the set of ways in which repeating a failed call may succeed.
type Retry uint8

// The ways to retry.
const (
	RetryAtOnce    Retry = 1 << iota // the failure may already be over
	RetryElsewhere                   // another replica may succeed
	RetryLater                       // the failure may end without any change to the request
)

// These are gRPC's status codes, by the numbers of its specification.
const (
	grpcUnknown            = 2
	grpcInvalidArgument    = 3
	grpcNotFound           = 5
	grpcAlreadyExists      = 6
	grpcPermissionDenied   = 7
	grpcResourceExhausted  = 8
	grpcFailedPrecondition = 9
	grpcAborted            = 10
	grpcInternal           = 13
	grpcUnavailable        = 14
	grpcDataLoss           = 15
	grpcUnauthenticated    = 16
)

var meanings = map[Reason]Meaning{
	UnknownCaller:  {grpcUnauthenticated, 401, 403, ExitRefused, 0},
	BearerInvalid:  {grpcUnauthenticated, 401, 403, ExitRefused, 0},
	BearerReplayed: {grpcUnauthenticated, 401, 403, ExitRefused, 0},
	SessionEnded:   {grpcUnauthenticated, 401, 403, ExitRefused, 0},
	SessionExpired: {grpcUnauthenticated, 401, 403, ExitRefused, 0},
	TokenInvalid:   {grpcUnauthenticated, 401, 403, ExitRefused, 0},
	TokenExpired:   {grpcUnauthenticated, 401, 403, ExitRefused, 0},
	TokenUsed:      {grpcUnauthenticated, 401, 403, ExitRefused, 0},
	KeyInUse:       {grpcPermissionDenied, 403, 403, ExitRefused, 0},
	Forbidden:      {grpcPermissionDenied, 403, 403, ExitRefused, 0},
	NotGranted:     {grpcPermissionDenied, 403, 403, ExitRefused, 0},
	Revoked:        {grpcPermissionDenied, 403, 403, ExitRefused, 0},
	RateLimited:    {grpcResourceExhausted, 429, 429, ExitRefused, RetryLater},

	WhyRequired:  {grpcPermissionDenied, 403, 403, ExitRefused, 0},
	ParamRefused: {grpcPermissionDenied, 403, 403, ExitRefused, 0},
	OutOfOrder:   {grpcPermissionDenied, 403, 403, ExitRefused, 0},
	QuotaSpent:   {grpcPermissionDenied, 403, 403, ExitRefused, 0},

	ApprovalPending:  {grpcFailedPrecondition, 409, 403, ExitWaiting, RetryLater},
	ApprovalDenied:   {grpcPermissionDenied, 403, 403, ExitRefused, 0},
	ApprovalExpired:  {grpcPermissionDenied, 403, 403, ExitRefused, 0},
	TooManyApprovals: {grpcResourceExhausted, 429, 403, ExitRefused, 0},

	CertificateExpired: {grpcPermissionDenied, 403, 403, ExitRefused, 0},

	WebhookMalformed: {grpcInvalidArgument, 400, 403, ExitRefused, 0},
	WebhookForged:    {grpcPermissionDenied, 403, 403, ExitRefused, 0},
	WebhookStale:     {grpcPermissionDenied, 403, 403, ExitRefused, 0},
	WebhookReplayed:  {grpcAlreadyExists, 409, 403, ExitRefused, 0},

	BadRequest:         {grpcInvalidArgument, 400, 400, ExitFailed, 0},
	BadKey:             {grpcInvalidArgument, 400, 503, ExitFailed, 0},
	BadPolicy:          {grpcInvalidArgument, 400, 503, ExitFailed, 0},
	NotFound:           {grpcNotFound, 404, 503, ExitFailed, 0},
	RemovalUnconfirmed: {grpcFailedPrecondition, 409, 503, ExitFailed, 0},
	BadStep:            {grpcFailedPrecondition, 409, 503, ExitFailed, 0},
	Waiting:            {grpcFailedPrecondition, 409, 503, ExitWaiting, RetryLater},

	NoPolicy:            {grpcFailedPrecondition, 409, 503, ExitFailed, 0},
	KeysUnavailable:     {grpcUnavailable, 503, 503, ExitFailed, RetryElsewhere | RetryLater},
	RootUnsafe:          {grpcFailedPrecondition, 409, 503, ExitFailed, 0},
	StoreUnavailable:    {grpcUnavailable, 503, 503, ExitFailed, RetryAtOnce | RetryElsewhere | RetryLater},
	StoreBehind:         {grpcUnavailable, 503, 503, ExitFailed, RetryElsewhere},
	DiskFull:            {grpcUnavailable, 503, 503, ExitFailed, RetryLater},
	PolicyUnsupported:   {grpcUnavailable, 503, 503, ExitFailed, RetryElsewhere | RetryLater},
	Overloaded:          {grpcUnavailable, 503, 503, ExitFailed, RetryElsewhere | RetryLater},
	PlatformUnavailable: {grpcUnavailable, 503, 503, ExitFailed, RetryLater},
	IssuerUnavailable:   {grpcUnavailable, 503, 503, ExitFailed, RetryLater},
	LedgerBroken:        {grpcDataLoss, 500, 503, ExitFailed, 0},
	Conflict:            {grpcAborted, 409, 503, ExitFailed, RetryLater},
	Internal:            {grpcInternal, 500, 503, ExitFailed, 0},

	Unreachable: {grpcUnavailable, 503, 503, ExitFailed, RetryAtOnce | RetryElsewhere | RetryLater},

	Expiring:      {grpcUnknown, 500, 503, ExitFailed, 0},
	GuardFailing:  {grpcUnknown, 500, 503, ExitFailed, 0},
	SecretFailing: {grpcUnknown, 500, 503, ExitFailed, 0},
	Unannounced:   {grpcUnknown, 500, 503, ExitFailed, 0},
	ClockSuspect:  {grpcUnknown, 500, 503, ExitFailed, 0},

	FeedStale:         {grpcUnknown, 500, 503, ExitFailed, 0},
	ServerUntrusted:   {grpcUnknown, 500, 502, ExitFailed, 0},
	ServerUnreachable: {grpcUnknown, 500, 502, ExitFailed, 0},
	PinMismatch:       {grpcUnknown, 500, 503, ExitFailed, RetryElsewhere},
}

// Meaning returns what the reason means. A reason from a later release is a plain failure.
func (r Reason) Meaning() Meaning {
	if meaning, known := meanings[r]; known {
		return meaning
	}
	return Meaning{grpcUnknown, 500, 503, ExitFailed, 0}
}

// Refusal reports whether the CA understood the request and said no, so that asking again at once is of no use.
func (r Reason) Refusal() bool { return r.Meaning().ExitStatus == ExitRefused }

// Allows reports whether a call that failed for this reason may succeed if it is repeated in the given way.
func (r Reason) Allows(way Retry) bool { return r.Meaning().Retry&way != 0 }
