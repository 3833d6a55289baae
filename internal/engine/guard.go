package engine

import (
	"context"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

const maxGuardHosts = 32

// A Guard runs beside one server of a destination, and keeps that server's roots and revocations current.
type Guard struct {
	ID          string
	Destination string
	Hosts       []string // the names that its host certificates carry
	AddedAt     time.Time
	Removed     bool

	TokenHash      string
	TokenExpiresAt time.Time
	Key            string // its fingerprint; empty until the guard has enrolled

	Report Report

	lagging bool // it lacks a revocation of the snapshot with which it was listed
}

type guardReader interface {
	// Guards returns a destination's guards that were not removed, or for "" those of every destination.
	Guards(ctx context.Context, destination string) ([]*Guard, error)
	GuardByKey(ctx context.Context, fingerprint string) (*Guard, error)
	GuardByToken(ctx context.Context, hash string) (*Guard, error)
}

type guardWriter interface {
	PutGuard(ctx context.Context, g *Guard) error
	PutCommand(ctx context.Context, c *Command) error
	// TakeCommand removes a command and returns it.
	TakeCommand(ctx context.Context, destination string, id int64) (*Command, error)
}

// Name returns the guard's first host, which is unique within its destination.
func (g *Guard) Name() string { return g.Hosts[0] }

func (g *Guard) checkActive() error {
	if g.Removed {
		return ca.Errorf(ca.UnknownCaller, "this guard was removed").
			WithHint("have an operator run `mayfly guard add`, and enrol with its token")
	}
	return nil
}

func (g *Guard) newRecord(event ledger.Event, outcome ledger.Outcome, caller string) ledger.Record {
	return ledger.Record{
		Event: event, Outcome: outcome, Caller: caller, Destination: g.Destination,
		Details: map[string]string{"guard": g.Name()},
	}
}

// AddGuard adds the guard of one server, and returns the only copy of its enrolment token.
// It replaces a guard of that name which never enrolled.
func (c *CA) AddGuard(
	ctx context.Context, caller *Caller, destination string, hosts []string,
) (*Guard, ca.Token, error) {
	if err := c.requireRole(ctx, caller, "AddGuard", policy.RoleOperator); err != nil {
		return nil, ca.Token{}, err
	}
	d, err := caller.snapshot.destination(destination)
	if err != nil {
		return nil, ca.Token{}, err
	}
	if !d.Kind.Traits().Guarded {
		return nil, ca.Token{}, ca.Errorf(ca.BadRequest, "%s is of kind %s, which has no guards", d.Name, d.Kind).
			WithHint("have its verifiers fetch the JWKS; `mayfly trust %s` says where", d.Name)
	}
	if hosts, err = parseGuardHosts(d, hosts); err != nil {
		return nil, ca.Token{}, err
	}
	now := caller.now.UTC().Truncate(time.Microsecond)
	token := c.newToken()
	g := &Guard{
		ID: newID(), Destination: destination, Hosts: hosts, AddedAt: now,
		TokenHash: token.Hash(), TokenExpiresAt: now.Add(tokenTTL),
	}
	if err := c.commitAs(ctx, caller, func(t *txn) error { return t.addGuard(g, caller.String()) }); err != nil {
		return nil, ca.Token{}, err
	}
	return g, token, nil
}

func parseGuardHosts(d *policy.Destination, given []string) (hosts []string, _ error) {
	if len(given) == 0 || len(given) > maxGuardHosts {
		return nil, ca.Errorf(ca.BadRequest, "a guard has 1 to %d host names", maxGuardHosts).
			WithHint("give the names by which agents reach its server")
	}
	for _, text := range given {
		host, err := protocol.ParseHost(text)
		if err != nil {
			return nil, err
		}
		if strings.HasPrefix(host, "*") {
			return nil, ca.Errorf(ca.BadRequest, "%s is a pattern", host).WithHint("give the server's own name")
		}
		hosts = append(hosts, host)
	}
	// A destination with no hosts gives no host certificates, so the guard's name is only a label.
	if len(d.Hosts) == 0 {
		return hosts, nil
	}
	return hosts, checkHostsCover(d, hosts)
}

func (t *txn) addGuard(g *Guard, by string) error {
	old, err := t.guardNamed(g.Destination, g.Name())
	if err != nil {
		return err
	}
	if old != nil && old.Key != "" {
		const remedy = "remove it with `mayfly guard remove %s %s`, or put another of this server's names first"
		return ca.Errorf(ca.BadRequest, "%s already has a guard named %s", g.Destination, g.Name()).
			WithHint(remedy, g.Destination, g.Name())
	}
	if old != nil {
		if err := t.removeGuard(old, by); err != nil {
			return err
		}
	}
	r := g.newRecord(ledger.EventGuardAdd, ledger.Changed, by)
	r.AddDetails("hosts", strings.Join(g.Hosts, ","))
	t.record(r)
	return t.write().PutGuard(t.ctx, g)
}

func (t *txn) guardNamed(destination, name string) (*Guard, error) {
	guards, err := t.Guards(t.ctx, destination)
	for _, g := range guards {
		if g.Destination == destination && g.Name() == name {
			return g, nil
		}
	}
	return nil, err
}

// RemoveGuard takes a guard's rights away, so that no rotation waits for it.
func (c *CA) RemoveGuard(ctx context.Context, caller *Caller, destination, name string) error {
	if err := c.requireRole(ctx, caller, "RemoveGuard", policy.RoleOperator); err != nil {
		return err
	}
	err := c.changeOnce(ctx, caller, func(t *txn) error {
		g, err := t.guardNamed(destination, strings.ToLower(name))
		if err != nil {
			return err
		}
		if g == nil {
			return ca.Errorf(ca.NotFound, "%.63q has no guard %.255q", destination, name).
				WithHint("`mayfly guard list` shows them")
		}
		return t.removeGuard(g, caller.String())
	})
	if err != nil {
		return err
	}
	c.saveWitnessNow(ctx)
	return nil
}

// Guards returns a destination's guards, or for "" those of every destination.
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

// guardsAt lists guards, and notes which of them lack a revocation of the snapshot.
func (c *CA) guardsAt(ctx context.Context, snap *snapshot, destination string) ([]*Guard, error) {
	guards, err := c.store.Guards(ctx, destination)
	for _, g := range guards {
		g.lagging = g.Report.Revision < snap.revisions[g.Destination]
	}
	return guards, storeError(err)
}
