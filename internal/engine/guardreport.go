package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

const (
	silentAfter = 3 * protocol.ReportEvery
	// maxProblem is how many characters of a guard's problem are kept.
	maxProblem = 500
)

// A Report is what a guard last said of its server. Its JSON is the stored form.
type Report struct {
	At       time.Time `json:"at,omitzero"`
	Roots    []int     `json:"roots,omitempty"`    // generations that the server was seen to trust
	Enforces bool      `json:"enforces,omitempty"` // whether the server refuses revoked certificates
	Revision int64     `json:"revision,omitempty"` // the RevocationVersion that the guard has reached
	// These describe the host certificate that the server was seen to present.
	HostGeneration int       `json:"host_generation,omitempty"`
	HostExpiresAt  time.Time `json:"host_expires_at,omitzero"`
	Problem        string    `json:"problem,omitempty"`
}

// An Enforcement says whether a guard's server refuses every revoked certificate.
type Enforcement string

// The states. A guard counts as enforcing only while it keeps confirming that.
const (
	Enforced           Enforcement = "enforced"
	Lagging            Enforcement = "lagging"
	NotEnforced        Enforcement = "not enforced"
	EnforcementUnknown Enforcement = "unknown"
)

// Enforcement returns the state of a guard from [CA.Guards].
func (g *Guard) Enforcement(now time.Time) Enforcement {
	switch {
	case !g.Report.Enforces:
		return NotEnforced
	case g.Silent(now):
		return EnforcementUnknown
	case g.lagging:
		return Lagging
	default:
		return Enforced
	}
}

// Silent reports whether an enrolled guard has stopped reporting.
func (g *Guard) Silent(now time.Time) bool {
	return g.Key != "" && now.Sub(g.Report.At).Abs() > silentAfter
}

// Acknowledge stores a guard's report. A change in the roots that its server trusts goes into the ledger,
// because rotations rely on it. A guard cannot confirm a root or a revocation that does not exist yet.
func (c *CA) Acknowledge(ctx context.Context, caller *Caller, report Report) error {
	if err := c.requireRole(ctx, caller, "Acknowledge", policy.RoleGuard); err != nil {
		return err
	}
	report.Problem = strings.ToValidUTF8(fmt.Sprintf("%.*s", maxProblem, report.Problem), "?")
	a := caller.snapshot.clientAuthority(caller.Guard.Destination)
	if a == nil {
		return errConflict
	}
	var confirmed []int
	for _, root := range a.trusted {
		if slices.Contains(report.Roots, root.number) {
			confirmed = append(confirmed, root.number)
		}
	}
	report.Roots = confirmed
	chargeRecord := sync.OnceValue(func() error { return c.chargeRecord(caller) })
	return c.commitAs(ctx, caller.withReserve(), func(t *txn) error {
		g, err := t.GuardByKey(t.ctx, caller.Key)
		if err != nil {
			return err
		}
		if !slices.Equal(confirmed, g.Report.Roots) {
			if err := chargeRecord(); err != nil {
				return err
			}
			r := g.newRecord(ledger.EventGuardConfirm, ledger.Changed, caller.String())
			r.Details["generations"] = strings.Trim(fmt.Sprint(confirmed), "[]")
			t.record(r)
		}
		g.Report = report
		g.Report.At = t.now
		if report.Revision > t.head.RevocationVersion {
			g.Report.Revision = 0
		}
		return t.write().PutGuard(t.ctx, g)
	})
}
