package policy

import "time"

// These are the limits on a credential's lifetime, and the lifetime of a grant that sets none.
const (
	MinTTL     = 10 * time.Second
	DefaultTTL = 5 * time.Minute
	MaxTTL     = time.Hour
)

const (
	// DefaultSessionTTL is the lifetime of a session for which none was asked.
	DefaultSessionTTL = 8 * time.Hour
	// MaxAnchors is the number of anchors that a session may have.
	MaxAnchors = 32
	// MaxAnchorValue is the limit on an anchor's value, in bytes.
	MaxAnchorValue = 1024
	// MaxParams is the number of parameters that a grant or a request may have.
	MaxParams = 32
	// MaxValue is the limit on a parameter's value and on [Input.Why], in bytes.
	MaxValue = 1024
)

// Limits bound what each session of an agent can ask of the CA and of approvers.
type Limits struct {
	// Calls is the size of a burst of calls, and also the number allowed in each period of length Per.
	Calls int
	// Per is the period of the rate limit.
	Per time.Duration
	// MaxPending is the number of requests that may wait for approval at one time.
	MaxPending int
	// ApprovalTTL is how long a request waits for an approver, and then how long the approver's answer is valid.
	ApprovalTTL time.Duration
}

// DefaultLimits are far above the needs of a session that renews every certificate at the shortest lifetime.
var DefaultLimits = Limits{Calls: 600, Per: time.Minute, MaxPending: 5, ApprovalTTL: 30 * time.Minute}

// PerSecond returns the sustained rate of calls.
func (l Limits) PerSecond() float64 { return float64(l.Calls) / l.Per.Seconds() }
