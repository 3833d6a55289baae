package engine

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca/policy"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/protocol"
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

// A RevocationResult is what a revocation did at one destination.
type RevocationResult struct {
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

// A Revocation is an entry of a [SerialSet] that a destination's guards must hold.
type Revocation struct {
	Serials       string
	Revision      int64 // the Standing that it was made at
	At, KeepUntil time.Time
}

// A revokeResult is what a revocation's commit found. Its JSON is the stored form.
type revokeResult struct {
	Seq     int64              `json:"seq"`
	Running []RevocationResult `json:"running"` // the commands
}

// Revoke stops all issuing for the target, and has guards refuse the
// certificates that it has. It waits a moment for them to confirm.
func (c *CA) Revoke(ctx context.Context, caller *Caller, target Target) ([]RevocationResult, error) {
	if err := c.requireRole(ctx, caller, "Revoke", policy.RoleOperator); err != nil {
		return nil, err
	}
	r := caller.record(ledger.EventRevoke, ledger.Changed)
	if err := c.resolveTarget(ctx, caller, &target, &r); err != nil {
		return nil, err
	}
	done, err := commitOnce(ctx, c, caller, func(t *txn) (result revokeResult, err error) {
		t.record(r)
		result.Seq = t.head.Seq
		switch target.By {
		case ByAgent, ByDestination:
			err = t.PutBlock(t.ctx, target, true)
		case BySession:
			err = t.endSession(target.Name)
		case BySerial:
		}
		if err == nil {
			result.Running, err = t.revokeCertificates(target)
		}
		return result, err
	})
	if err != nil {
		return nil, err
	}
	if target.By == ByAgent || target.By == ByDestination {
		defer c.saveWitnessNow(ctx)
	}
	reach, err := c.countRevoked(ctx, target, done)
	if err == nil {
		err = c.awaitGuards(ctx, reach)
	}
	if err != nil {
		return nil, ca.Errorf(ca.StoreUnavailable, "the revocation is recorded, but the CA cannot tell which guards have it").
			WithHint("run it again, or see `mayfly guard list`").WithCause(err)
	}
	return reach, nil
}

// countRevoked counts the revoked certificates. They may be millions, so it holds no lock.
func (c *CA) countRevoked(ctx context.Context, target Target, done revokeResult) ([]RevocationResult, error) {
	reach, err := c.store.ValidCertificates(ctx, target, done.Seq, c.likelyNow())
	for _, running := range done.Running {
		if i := slices.IndexFunc(reach, func(r RevocationResult) bool { return r.Destination == running.Destination }); i >= 0 {
			reach[i].Commands = running.Commands
		} else {
			reach = append(reach, running)
		}
	}
	slices.SortFunc(reach, func(a, b RevocationResult) int { return strings.Compare(a.Destination, b.Destination) })
	return reach, err
}

// resolveTarget fails unless the target exists, and notes in r whom it concerns.
func (c *CA) resolveTarget(ctx context.Context, caller *Caller, target *Target, r *ledger.Record) (err error) {
	r.Details = map[string]string{"by": string(target.By)}
	switch v := caller.snapshot; target.By {
	case ByAgent:
		r.Agent = target.Name
		// One that has left the policy may still have certificates.
		sessions, err := c.store.Sessions(ctx, SessionFilter{Agents: []string{target.Name}, Limit: 1})
		mayBeInPolicy := v.policy.Agents[target.Name] || v.unreadable != nil && protocol.ValidName(target.Name)
		if err == nil && len(sessions) == 0 && !mayBeInPolicy {
			return v.errNoAgent(target.Name)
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
			return errNoSession(target.Name)
		}
		r.Agent, r.Session = s.Agent, s.ID
		return nil
	case BySerial:
		if target.Name, err = protocol.ParseSerial(target.Name); err != nil {
			return err
		}
		cert, err := c.store.Certificate(ctx, target.Name)
		switch {
		case err != nil:
			return storeError(err)
		case cert == nil:
			return ca.Errorf(ca.NotFound, "no certificate has the serial %s", target.Name).WithHint("give hex for X.509 and decimal for SSH, as `mayfly audit list` prints them")
		case cert.Session == "":
			return ca.Errorf(ca.BadRequest, "that is not an agent's certificate, and no verifier would learn of its revocation").
				WithHint("replace the roots with `mayfly rotate %s --compromised`", cert.Destination)
		}
		r.Agent, r.Session, r.Destination, r.Serial = cert.Agent, cert.Session, cert.Destination, cert.Serial
		return nil
	default:
		return ca.Errorf(ca.BadRequest, "the request names nothing to revoke").WithHint("give an agent, a session, a serial or a destination")
	}
}

// revokeCertificates revokes all the target's credentials so far, and returns the commands
// that were running. They stay revoked whatever is lifted later.
func (t *txn) revokeCertificates(target Target) ([]RevocationResult, error) {
	t.head.RevocationVersion++
	if target.By == ByAgent || target.By == ByDestination {
		t.head.ResetVersion++ // Every replica must start new series.
	}
	return t.RevokeCertificates(t.ctx, target, t.head.RevocationVersion, t.now)
}

// awaitGuards sorts each destination's guards by whether they have every revocation so far.
func (c *CA) awaitGuards(ctx context.Context, reach []RevocationResult) error {
	v, err := c.current(ctx)
	if err != nil {
		return err
	}
	deadline := time.Now().Add(confirmLimit)
	for i := 0; i < len(reach); {
		r := &reach[i]
		guards, err := c.guardsAt(ctx, v, r.Destination)
		if err != nil {
			return err
		}
		r.Confirmed, r.Unconfirmed = nil, nil
		expected := false
		for _, g := range guards {
			state := g.Revocations(c.now())
			if state == Enforced {
				r.Confirmed = append(r.Confirmed, g.Name())
			} else {
				r.Unconfirmed = append(r.Unconfirmed, g.Name())
			}
			expected = expected || state == Lagging
		}
		if expected && time.Now().Before(deadline) {
			time.Sleep(confirmEvery)
		} else {
			i++
		}
	}
	return nil
}

// Lift lets a blocked agent or destination have new certificates.
func (c *CA) Lift(ctx context.Context, caller *Caller, target Target) error {
	if err := c.requireRole(ctx, caller, "Lift", policy.RoleOperator); err != nil {
		return err
	}
	r := caller.record(ledger.EventLift, ledger.Changed)
	switch target.By {
	case ByAgent:
		r.Agent = target.Name
	case ByDestination:
		r.Destination = target.Name
	default:
		return ca.Errorf(ca.BadRequest, "only the block on an agent or a destination can be lifted").WithHint("start a new session, or get a new certificate")
	}
	return c.changeOnce(ctx, caller, func(t *txn) error {
		blocks, err := t.Blocks(t.ctx)
		if err != nil {
			return err
		}
		if !slices.Contains(blocks, target) {
			return ca.Errorf(ca.NotFound, "%s %.63q is not blocked", target.By, target.Name).WithHint("`mayfly status` lists what is")
		}
		t.record(r)
		t.head.RevocationVersion++
		return t.PutBlock(t.ctx, target, false)
	})
}

// Blocks returns the agents and destinations that are revoked.
func (c *Caller) Blocks() []Target {
	return slices.DeleteFunc(slices.Clone(c.snapshot.blocks), isRecoveryLock)
}

// checkNotBlocked returns an error if the agent or the destination, which may be "", is among blocks.
func checkNotBlocked(blocks []Target, agent, destination string) error {
	for _, target := range blocks {
		switch target {
		case restored:
			return errRestored()
		case recoveryLock:
			return errRecoveryLock()
		case Target{ByAgent, agent}, Target{ByDestination, destination}:
			return ca.Errorf(ca.Revoked, "%s is revoked", target).WithHint("only an operator can lift that, with `mayfly revoke --%s --lift`", target)
		}
	}
	return nil
}
