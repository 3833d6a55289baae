package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca/policy"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

const (
	silentAfter = 3 * protocol.ReportEvery

	maxGuardHosts = 32
	maxProblem    = 500
)

// A Guard runs beside one server of a destination, and keeps its trust current.
type Guard struct {
	ID          string
	Destination string
	Hosts       []string // the names that its host certificates carry
	AddedAt     time.Time
	Removed     bool

	TokenHash      string
	TokenExpiresAt time.Time
	Key            string // its fingerprint; empty until the token is spent

	Report Report

	lagging bool // it lacks a revocation of the view that it was listed with
}

// An Enforcement is what is known of a guard's hold on revocations.
type Enforcement string

// The states. A guard counts as enforcing only while it confirms so.
const (
	Enforced           Enforcement = "enforced"
	Lagging            Enforcement = "lagging"
	NotEnforced        Enforcement = "not enforced"
	EnforcementUnknown Enforcement = "unknown"
)

// Revocations says whether a guard from [CA.Guards] refuses all that was revoked.
func (g *Guard) Revocations(now time.Time) Enforcement {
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

// A Report is what a guard last said of its server. Its JSON is the stored form.
type Report struct {
	At       time.Time `json:"at,omitzero"`
	Roots    []int     `json:"roots,omitempty"`    // generations that the server was seen to trust
	Enforces bool      `json:"enforces,omitempty"` // whether it refuses revoked certificates
	Revision int64     `json:"revision,omitempty"` // of the revocations that it has
	// Of the host certificate that the server was seen to present.
	HostGeneration int       `json:"host_generation,omitempty"`
	HostExpiresAt  time.Time `json:"host_expires_at,omitzero"`
	Problem        string    `json:"problem,omitempty"`
}

// Name returns the guard's first host, which is unique within its destination.
func (g *Guard) Name() string { return g.Hosts[0] }

// Silent reports whether an enrolled guard has stopped reporting.
func (g *Guard) Silent(now time.Time) bool {
	return g.Key != "" && now.Sub(g.Report.At).Abs() > silentAfter
}

func (g *Guard) checkActive() error {
	if g.Removed {
		return ca.Errorf(ca.UnknownCaller, "this guard was removed").WithHint("have an operator run `mayfly guard add`, and enrol with its token")
	}
	return nil
}

func (g *Guard) record(event ledger.Event, outcome ledger.Outcome, caller string) ledger.Record {
	return ledger.Record{Event: event, Outcome: outcome, Caller: caller, Destination: g.Destination, Details: map[string]string{"guard": g.Name()}}
}

// AddGuard returns the only copy of the token for a guard of one server. It
// replaces a guard of that name that never enrolled.
func (c *CA) AddGuard(ctx context.Context, caller *Caller, destination string, hosts []string) (*Guard, ca.Token, error) {
	if err := c.requireRole(ctx, caller, "AddGuard", policy.RoleOperator); err != nil {
		return nil, ca.Token{}, err
	}
	d, err := caller.snapshot.destination(destination)
	if err != nil {
		return nil, ca.Token{}, err
	}
	if !d.Kind.Traits().Guarded {
		return nil, ca.Token{}, ca.Errorf(ca.BadRequest, "%s is of kind %s, which has no guards", d.Name, d.Kind).WithHint("have its verifiers fetch the JWKS; `mayfly trust %s` says where", d.Name)
	}
	if len(hosts) == 0 || len(hosts) > maxGuardHosts {
		return nil, ca.Token{}, ca.Errorf(ca.BadRequest, "a guard has 1 to %d host names", maxGuardHosts).WithHint("give the names by which agents reach its server")
	}
	now, token := caller.now.UTC().Truncate(time.Microsecond), c.newToken()
	g := &Guard{ID: newID(), Destination: destination, AddedAt: now, TokenHash: token.Hash(), TokenExpiresAt: now.Add(tokenTTL)}
	for _, text := range hosts {
		host, err := protocol.ParseHost(text)
		if err == nil && strings.HasPrefix(host, "*") {
			err = ca.Errorf(ca.BadRequest, "%s is a pattern", host).WithHint("give the server's own name")
		}
		if err != nil {
			return nil, ca.Token{}, err
		}
		g.Hosts = append(g.Hosts, host)
	}
	// With no hosts a destination gives no host certificates, and a name is only a label.
	if len(d.Hosts) > 0 {
		if err := checkHostsCover(d, g.Hosts); err != nil {
			return nil, ca.Token{}, err
		}
	}
	err = c.commitAs(ctx, caller, func(t *txn) error {
		old, err := t.guardNamed(destination, g.Name())
		if err != nil {
			return err
		}
		if old != nil && old.Key != "" {
			return ca.Errorf(ca.BadRequest, "%s already has a guard named %s", destination, g.Name()).
				WithHint("remove it with `mayfly guard remove %s %s`, or put another of this server's names first", destination, g.Name())
		}
		if old != nil {
			if err := t.removeGuard(old, caller.String()); err != nil {
				return err
			}
		}
		r := g.record(ledger.EventGuardAdd, ledger.Changed, caller.String())
		r.Details["hosts"] = strings.Join(g.Hosts, ",")
		t.record(r)
		return t.PutGuard(t.ctx, g)
	})
	if err != nil {
		return nil, ca.Token{}, err
	}
	return g, token, nil
}

func (t *txn) guardNamed(destination, name string) (*Guard, error) {
	guards, err := t.Guards(t.ctx, destination)
	if i := slices.IndexFunc(guards, func(g *Guard) bool { return g.Destination == destination && g.Name() == name }); i >= 0 {
		return guards[i], nil
	}
	return nil, err
}

// RemoveGuard cuts a guard off, so that no rotation waits for it.
func (c *CA) RemoveGuard(ctx context.Context, caller *Caller, destination, name string) error {
	if err := c.requireRole(ctx, caller, "RemoveGuard", policy.RoleOperator); err != nil {
		return err
	}
	err := c.changeOnce(ctx, caller, func(t *txn) error {
		g, err := t.guardNamed(destination, strings.ToLower(name))
		if err != nil {
			return err
		} else if g == nil {
			return ca.Errorf(ca.NotFound, "%.63q has no guard %.255q", destination, name).WithHint("`mayfly guard list` shows them")
		}
		return t.removeGuard(g, caller.String())
	})
	if err == nil {
		c.saveWitnessNow(ctx)
	}
	return err
}

func (t *txn) removeGuard(g *Guard, by string) error {
	g.Removed = true
	t.head.RevocationVersion++
	t.head.ResetVersion++
	t.record(g.record(ledger.EventGuardRemove, ledger.Changed, by))
	return t.PutGuard(t.ctx, g)
}

// Guards returns a destination's guards or, for "", all there are.
func (c *CA) Guards(ctx context.Context, caller *Caller, destination string) ([]*Guard, error) {
	if err := c.requireRole(ctx, caller, "Guards", policy.RoleOperator); err != nil {
		return nil, err
	}
	if destination != "" {
		if _, err := caller.snapshot.destination(destination); err != nil {
			return nil, err
		}
	}
	return c.guardsAt(ctx, caller.snapshot, destination)
}

// guardsAt compares the guards' reports with the revocations of v.
func (c *CA) guardsAt(ctx context.Context, v *snapshot, destination string) ([]*Guard, error) {
	guards, err := c.store.Guards(ctx, destination)
	for _, g := range guards {
		g.lagging = g.Report.Revision < v.revisions[g.Destination]
	}
	return guards, storeError(err)
}

// Acknowledge stores a guard's report. A change in what its server trusts goes
// into the ledger, since a rotation rests on it.
func (c *CA) Acknowledge(ctx context.Context, caller *Caller, report Report) error {
	if err := c.requireRole(ctx, caller, "Acknowledge", policy.RoleGuard); err != nil {
		return err
	}
	report.Problem = strings.ToValidUTF8(fmt.Sprintf("%.*s", maxProblem, report.Problem), "?")
	// A guard cannot vouch ahead of time for a root or a revocation that is yet to come.
	a := caller.snapshot.clients(caller.Guard.Destination)
	if a == nil {
		return errConflict
	}
	var held []int
	for _, r := range a.trusted {
		if slices.Contains(report.Roots, r.number) {
			held = append(held, r.number)
		}
	}
	return c.commitAs(ctx, caller.withReserve(), func(t *txn) error {
		g, err := t.GuardByKey(t.ctx, caller.Key)
		if err != nil {
			return err
		}
		if !slices.Equal(held, g.Report.Roots) {
			if err := c.chargeRecord(caller); err != nil {
				return err
			}
			r := g.record(ledger.EventGuardConfirm, ledger.Changed, caller.String())
			r.Details["generations"] = strings.Trim(fmt.Sprint(held), "[]")
			t.record(r)
		}
		g.Report = report
		g.Report.At, g.Report.Roots = t.now, held
		if report.Revision > t.head.RevocationVersion {
			g.Report.Revision = 0
		}
		return t.PutGuard(t.ctx, g)
	})
}
