package ca

import (
	"context"
	"errors"
	"time"
)

// A Role says which methods a caller may use. A key has exactly one.
type Role string

// The roles.
const (
	RoleOperator     Role = "operator"
	RoleControlPlane Role = "control-plane"
	RoleAgent        Role = "agent"
	RoleGuard        Role = "guard"
)

// A Caller is a key whose standing was good when its request arrived. It is
// valid for that one request.
type Caller struct {
	Role    Role
	Name    string
	Key     string   // its fingerprint
	Session *Session // for an agent
	Guard   *Guard   // for a guard

	plane *ControlPlane
	view  *view
	now   time.Time // the request's one reading of the clock
}

func (c *Caller) String() string { return string(c.Role) + "/" + c.Name }

// Policy returns the policy that the request is judged by.
func (c *Caller) Policy() *Policy { return c.view.policy }

// Now returns the time at which the request arrived.
func (c *Caller) Now() time.Time { return c.now }

// record starts a ledger record of something that the caller did.
func (c *Caller) record(event string, outcome Outcome) Record {
	r := Record{Event: event, Outcome: outcome, Caller: c.String()}
	if c.Session != nil {
		r.Agent, r.Session = c.Session.Agent, c.Session.ID
	}
	return r
}

// maxAttempts bounds how often one request is decided anew.
const maxAttempts = 8

// As runs request for the holder of a key, which the transport has proved and
// gives by its fingerprint. If the request's commit finds that it was decided
// on a policy or a root that has since changed, it is run again.
func (c *CA) As(ctx context.Context, key string, request func(*Caller) error) error {
	for attempt := 1; ; attempt++ {
		caller, err := c.authenticate(ctx, key)
		if err == nil {
			err = request(caller)
		}
		if !errors.Is(err, errConflict) || attempt == maxAttempts {
			return err
		}
	}
}

func (c *CA) authenticate(ctx context.Context, key string) (*Caller, error) {
	v, err := c.current(ctx)
	if err != nil {
		return nil, err
	}
	caller := &Caller{Key: key, view: v, now: c.now()}
	if name, ok := c.operators[key]; ok {
		caller.Role, caller.Name = RoleOperator, name
		return caller, nil
	}
	if plane, ok := v.policy.ControlPlanes[key]; ok {
		caller.Role, caller.Name, caller.plane = RoleControlPlane, plane.Name, plane
		return caller, nil
	}
	cached, _ := v.enrolled.Load(key)
	e, ok := cached.(*enrolled)
	if !ok {
		if e, err = findEnrolled(ctx, c.store, key); err != nil {
			return nil, storeError(err)
		} else if e != nil {
			v.enrolled.Store(key, e)
		}
	}
	if err := e.standing(caller.now); err != nil {
		return nil, err
	}
	if caller.Session, caller.Guard = e.session, e.guard; e.guard != nil {
		caller.Role, caller.Name = RoleGuard, e.guard.Name()
	} else {
		caller.Role, caller.Name = RoleAgent, e.session.Agent
	}
	return caller, nil
}

// Forbid records that the caller tried a method that its role does not have,
// and returns the refusal.
func (c *CA) Forbid(ctx context.Context, caller *Caller, method string) error {
	r := caller.record("call", Refused)
	r.Details = map[string]string{"method": method}
	return c.refuse(ctx, caller, r, Errorf(Forbidden, "the role %s may not call %s", caller.Role, method).
		WithHint("use the home of a caller that may; `mayfly status` shows whose this one is"))
}
