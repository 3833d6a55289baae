package ca

import (
	"context"
	"slices"
	"time"
)

// A Scope is what a revocation goes by.
type Scope string

// The scopes. An agent and a destination also stay blocked, until that is lifted.
const (
	ByAgent       Scope = "agent"
	BySession     Scope = "session"
	BySerial      Scope = "serial"
	ByDestination Scope = "destination"
)

// A Target is what is revoked. Its JSON is the stored form.
type Target struct {
	By   Scope  `json:"by"`
	Name string `json:"name"`
}

func (t Target) String() string { return string(t.By) + " " + t.Name }

// A Reach is what a revocation did at one destination.
type Reach struct {
	Destination  string
	Certificates int       // that were still valid
	LastExpiry   time.Time // of those
	Commands     int       // that were running under a guard

	Confirmed, Unconfirmed []string // guards
}

const (
	// confirmLimit is how long Revoke waits to hear from guards.
	confirmLimit = 2 * time.Second
	confirmEvery = 5 * time.Millisecond
)

// Revoke stops all issuing for the target, and has guards refuse the
// certificates that it has. It waits a moment for them to confirm.
func (c *CA) Revoke(ctx context.Context, caller *Caller, target Target) ([]Reach, error) {
	r := caller.record("revoke", Changed)
	if err := c.resolve(ctx, caller, &target, &r); err != nil {
		return nil, err
	}
	var (
		reach []Reach
		seq   int64
	)
	err := c.commitAs(ctx, caller, func(t *tx) (err error) {
		t.record(r)
		seq = t.head.Seq
		switch target.By {
		case ByAgent, ByDestination:
			err = t.PutBlock(t.ctx, target, true)
		case BySession:
			err = t.endSession(target.Name)
		case BySerial:
		}
		if err == nil {
			reach, err = t.revokeCertificates(target)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	c.awaitGuards(ctx, reach, seq)
	return reach, nil
}

// resolve fails unless the target exists, and notes in r whom it concerns.
func (c *CA) resolve(ctx context.Context, caller *Caller, target *Target, r *Record) (err error) {
	r.Details = map[string]string{"by": string(target.By)}
	switch v := caller.view; target.By {
	case ByAgent:
		r.Agent = target.Name
		// One that has left the policy may still have certificates.
		sessions, err := c.store.Sessions(ctx, SessionFilter{Agents: []string{target.Name}, Limit: 1})
		if err == nil && len(sessions) == 0 && !v.policy.Agents[target.Name] {
			return v.noAgent(target.Name)
		}
		return storeError(err)
	case ByDestination:
		r.Destination = target.Name
		_, err := v.destination(target.Name)
		return err
	case BySession:
		s, err := c.store.Session(ctx, target.Name)
		if err != nil {
			return storeError(err)
		} else if s == nil {
			return noSession(target.Name)
		}
		r.Agent, r.Session = s.Agent, s.ID
		return nil
	case BySerial:
		if target.Name, err = parseSerial(target.Name); err != nil {
			return err
		}
		cert, err := c.store.Certificate(ctx, target.Name)
		switch {
		case err != nil:
			return storeError(err)
		case cert == nil:
			return Errorf(NotFound, "no certificate has the serial %s", target.Name).WithHint("give hex for X.509 and decimal for SSH, as `mayfly audit list` prints them")
		case cert.Session == "":
			return Errorf(BadRequest, "that is not an agent's certificate, and no verifier would learn of its revocation").
				WithHint("replace the roots with `mayfly rotate %s --compromised`", cert.Destination)
		}
		r.Agent, r.Session, r.Destination, r.Serial = cert.Agent, cert.Session, cert.Destination, cert.Serial
		return nil
	default:
		return Errorf(BadRequest, "the request names nothing to revoke").WithHint("give an agent, a session, a serial or a destination")
	}
}

// revokeCertificates revokes, as of the last record, the target's certificates
// that are valid or that a running command came in with. They stay revoked
// whatever is lifted later.
func (t *tx) revokeCertificates(target Target) ([]Reach, error) {
	t.head.Standing++
	// Certificates earlier in this commit must be in the ledger to be found.
	if err := t.flush(); err != nil {
		return nil, err
	}
	return t.RevokeCertificates(t.ctx, target, t.head.Seq, t.head.Time)
}

// awaitGuards sorts each destination's guards by whether they have the
// revocation at seq. The revocation stands either way, so it cannot fail.
func (c *CA) awaitGuards(ctx context.Context, reach []Reach, seq int64) {
	ctx, cancel := context.WithTimeout(ctx, confirmLimit)
	defer cancel()
	for i := range reach {
		for r := &reach[i]; ; time.Sleep(confirmEvery) {
			guards, _ := c.store.Guards(context.WithoutCancel(ctx), r.Destination)
			r.Confirmed, r.Unconfirmed = nil, nil
			expected := false
			for _, g := range guards {
				switch {
				case g.Report.Enforces && g.Report.Revision >= seq:
					r.Confirmed = append(r.Confirmed, g.Name())
				default:
					r.Unconfirmed = append(r.Unconfirmed, g.Name())
					expected = expected || g.Report.Enforces && !g.Silent(c.now())
				}
			}
			if !expected || ctx.Err() != nil {
				break
			}
		}
	}
}

// Lift lets a blocked agent or destination have new certificates.
func (c *CA) Lift(ctx context.Context, caller *Caller, target Target) error {
	r := caller.record("lift", Changed)
	switch target.By {
	case ByAgent:
		r.Agent = target.Name
	case ByDestination:
		r.Destination = target.Name
	default:
		return Errorf(BadRequest, "only the block on an agent or a destination can be lifted").WithHint("start a new session, or get a new certificate")
	}
	return c.commitAs(ctx, caller, func(t *tx) error {
		blocks, err := t.Blocks(t.ctx)
		if err != nil {
			return err
		}
		if !slices.Contains(blocks, target) {
			return Errorf(NotFound, "%s %.63q is not blocked", target.By, target.Name).WithHint("`mayfly status` lists what is")
		}
		t.record(r)
		t.head.Standing++
		return t.PutBlock(t.ctx, target, false)
	})
}

// Blocks returns the agents and destinations that are revoked.
func (c *Caller) Blocks() []Target { return slices.DeleteFunc(slices.Clone(c.view.blocks), isHold) }

// blocked returns an error if the agent or the destination, which may be "", is among blocks.
func blocked(blocks []Target, agent, destination string) error {
	for _, target := range blocks {
		if isHold(target) {
			return errHeld()
		} else if target == (Target{ByAgent, agent}) || target == (Target{ByDestination, destination}) {
			return Errorf(Revoked, "%s is revoked", target).WithHint("only an operator can lift that, with `mayfly revoke --%s --lift`", target)
		}
	}
	return nil
}
