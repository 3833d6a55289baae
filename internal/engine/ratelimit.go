package engine

import (
	"encoding/json"
	"time"

	"github.com/mayfly-ca/mayfly/internal/plumbing/syncmap"

	"golang.org/x/time/rate"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

const (
	// bytesPerCall is how much text a session may add to the ledger for each call that its rate limit allows.
	bytesPerCall = 1 << 10
	// leastByteBurst has room for the largest record, so that every request can get through in the end.
	leastByteBurst = 1 << 20
)

// rates limits everyone who can add records to the ledger. It is kept in memory, since its job is to spare the store.
type rates struct {
	byAccount syncmap.Map[account, *rate.Limiter]
}

// An account is one thing that is limited, such as the calls of one session.
type account struct{ of, name string }

// take counts n against an account. If that would pass the limit, it returns how long to wait.
func (r *rates) take(a account, perSecond float64, burst, n int, now time.Time) (wait time.Duration, ok bool) {
	l, found := r.byAccount.Load(a)
	if !found {
		l, _ = r.byAccount.LoadOrStore(a, rate.NewLimiter(rate.Limit(perSecond), burst))
	}
	if l.Limit() != rate.Limit(perSecond) || l.Burst() != burst {
		l = rate.NewLimiter(rate.Limit(perSecond), burst) // The policy has changed.
		r.byAccount.Store(a, l)
	}
	if l.AllowN(now, n) {
		return 0, true
	}
	return time.Duration((float64(n) - l.TokensAt(now)) / perSecond * float64(time.Second)), false
}

func (r *rates) takeOne(a account, limits policy.Limits, now time.Time) (wait time.Duration, ok bool) {
	return r.take(a, limits.PerSecond(), limits.Calls, 1, now)
}

// deleteIdle deletes the limiters that are full again, and so equal to new ones.
func (r *rates) deleteIdle(now time.Time) {
	for a, l := range r.byAccount.All {
		if l.TokensAt(now) >= float64(l.Burst()) {
			r.byAccount.Delete(a)
		}
	}
}

// chargeCall counts one call of an agent's session.
func (c *CA) chargeCall(caller *Caller) error {
	limits := caller.snapshot.policy.LimitsOf(caller.Name)
	if wait, ok := c.rates.takeOne(account{"calls", caller.Session.ID}, limits, caller.now); !ok {
		return ca.Errorf(ca.RateLimited, "this session has made too many calls").
			WithRetry(wait, ", and use a credential for as long as it is valid")
	}
	return nil
}

// chargeCommand counts the record of an SSH command to its session. Commands
// are counted apart from calls, so that they cannot keep a session from renewing.
func (c *CA) chargeCommand(caller *Caller, r *ledger.Record) error {
	limits := caller.snapshot.policy.LimitsOf(r.Agent)
	if wait, ok := c.rates.takeOne(account{"commands", r.Session}, limits, caller.now); !ok {
		return ca.Errorf(ca.RateLimited, "this session has run too many commands").WithRetry(wait, "")
	}
	return c.chargeBytes(caller, r)
}

// chargeBytes counts the details of r, as the ledger would store them, to its session.
func (c *CA) chargeBytes(caller *Caller, r *ledger.Record) error {
	if len(r.Details) == 0 {
		return nil
	}
	stored, err := json.Marshal(r.Details)
	if err != nil {
		return err
	}
	limits := caller.snapshot.policy.LimitsOf(r.Agent)
	burst := max(limits.Calls*bytesPerCall, leastByteBurst)
	perSecond := limits.PerSecond() * bytesPerCall
	if wait, ok := c.rates.take(account{"bytes", r.Session}, perSecond, burst, len(stored), caller.now); !ok {
		return ca.Errorf(ca.RateLimited, "this session has put too much text in the ledger").
			WithRetry(wait, ", and send long input on stdin or in a request's body")
	}
	return nil
}

// chargeRecord counts a record against a caller that is not an agent. An agent's call was counted already.
func (c *CA) chargeRecord(caller *Caller) error {
	if caller.Role == policy.RoleAgent {
		return nil
	}
	if wait, ok := c.rates.takeOne(account{"records", caller.String()}, policy.DefaultLimits, caller.now); !ok {
		return ca.Errorf(ca.RateLimited, "%s has caused too many records", caller).WithRetry(wait, "")
	}
	return nil
}

// chargeEnrolment counts one try at enrolling as a session, a guard or a workload's run.
func (c *CA) chargeEnrolment(name string, now time.Time) error {
	if wait, ok := c.rates.takeOne(account{"enrolments", name}, policy.DefaultLimits, now); !ok {
		return ca.Errorf(ca.RateLimited, "this token was tried too often").WithRetry(wait, "")
	}
	return nil
}
