package engine

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

// A Scope is the sort of thing whose credentials a revocation covers.
type Scope string

// The scopes.
const (
	ByAgent       Scope = "agent"
	BySession     Scope = "session"
	BySerial      Scope = "serial"
	ByDestination Scope = "destination"
)

// canBeBlocked reports whether a revocation of this scope also stops future issuing, until it is lifted.
func (s Scope) canBeBlocked() bool { return s == ByAgent || s == ByDestination }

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
	LastExpiry   time.Time // of those certificates
	Commands     int       // that were running under a guard

	// These name the guards that have, and have not, confirmed that they enforce the revocation.
	Confirmed, Unconfirmed []string
}

// A Revocation is an entry of a [protocol.SerialSet] that a destination's guards must hold.
type Revocation struct {
	Serials       string // a serial, a pattern such as "12??", or a bound such as "<1234"
	Revision      int64  // the RevocationVersion at which it was made
	At, KeepUntil time.Time
}

type revocationSearcher interface {
	// ValidCertificates counts, by destination, the target's certificates
	// whose records have a seq below before, and which have not expired at the time at.
	ValidCertificates(ctx context.Context, of Target, before int64, at time.Time) ([]RevocationResult, error)
	// RevokedOf returns the revoked entries that may cover a session's credentials.
	RevokedOf(ctx context.Context, session *Session) ([]string, error)
	// Revocations returns a destination's revocations that come after from, ordered by revision and then by serials.
	Revocations(ctx context.Context, destination string, from Revocation, limit int) ([]Revocation, error)
}

const (
	// confirmTimeout is how long Revoke waits to hear from guards.
	confirmTimeout = 2 * time.Second
	confirmEvery   = 5 * time.Millisecond
)

// A revokeCommit is the result of a revocation's commit. Its JSON is the stored form.
type revokeCommit struct {
	Seq     int64              `json:"seq"`
	Running []RevocationResult `json:"running"` // with only the commands filled in
}

// Revoke revokes the target's credentials. It also blocks an agent or a destination, or ends a session.
//
// The commit adds a few patterns of serials (see serials.go) to each destination's revocations, and raises the
// revocation version. That wakes [CA.Follow], which sends the patterns to the guards. Revoke then waits briefly
// for each guard to confirm them, through [CA.Acknowledge].
func (c *CA) Revoke(ctx context.Context, caller *Caller, target Target) ([]RevocationResult, error) {
	if err := c.requireRole(ctx, caller, "Revoke", policy.RoleOperator); err != nil {
		return nil, err
	}
	r := caller.newRecord(ledger.EventRevoke, ledger.Changed)
	if err := c.resolveTarget(ctx, caller.snapshot, &target, &r); err != nil {
		return nil, err
	}
	done, err := commitOnce(ctx, c, caller, func(t *txn) (revokeCommit, error) { return t.revoke(target, r) })
	if err != nil {
		return nil, err
	}
	if target.By.canBeBlocked() {
		defer c.saveWitnessNow(ctx)
	}
	results, err := c.countRevoked(ctx, target, done)
	if err != nil {
		return nil, errRevokedUnconfirmed(err)
	}
	if err := c.awaitGuards(ctx, results); err != nil {
		return nil, errRevokedUnconfirmed(err)
	}
	return results, nil
}

func errRevokedUnconfirmed(cause error) error {
	return ca.Errorf(ca.StoreUnavailable, "the revocation is recorded, but the CA cannot tell which guards have it").
		WithHint("run it again, or see `mayfly guard list`").WithCause(cause)
}

func (t *txn) revoke(target Target, r ledger.Record) (done revokeCommit, err error) {
	t.record(r)
	done.Seq = t.head.Seq
	switch target.By {
	case ByAgent, ByDestination:
		err = t.putBlock(target, true)
	case BySession:
		err = t.endSession(target.Name)
	case BySerial:
	}
	if err != nil {
		return done, err
	}
	done.Running, err = t.revokeCertificates(target)
	return done, err
}

// countRevoked counts the revoked certificates. There may be millions, so it runs after the commit, with no lock.
func (c *CA) countRevoked(ctx context.Context, target Target, done revokeCommit) ([]RevocationResult, error) {
	results, err := c.store.ValidCertificates(ctx, target, done.Seq, c.likelyNow())
	if err != nil {
		return nil, err
	}
	for _, running := range done.Running {
		i := slices.IndexFunc(results, func(r RevocationResult) bool { return r.Destination == running.Destination })
		if i >= 0 {
			results[i].Commands = running.Commands
		} else {
			results = append(results, running)
		}
	}
	slices.SortFunc(results, func(a, b RevocationResult) int { return strings.Compare(a.Destination, b.Destination) })
	return results, nil
}

// resolveTarget fails unless the target exists. It normalises a serial, and adds to r whom the target concerns.
func (c *CA) resolveTarget(ctx context.Context, snap *snapshot, target *Target, r *ledger.Record) (err error) {
	r.Details = map[string]string{"by": string(target.By)}
	switch target.By {
	case ByAgent:
		r.Agent = target.Name
		return c.checkAgentKnown(ctx, snap, target.Name)
	case ByDestination:
		r.Destination = target.Name
		_, err := snap.destination(target.Name)
		return err
	case BySession:
		s, err := c.store.Session(ctx, target.Name)
		if err != nil {
			return storeError(err)
		}
		if s == nil {
			return errNoSession(target.Name)
		}
		r.Agent = s.Agent
		r.Session = s.ID
		return nil
	case BySerial:
		cert, err := c.agentCertificate(ctx, target.Name)
		if err != nil {
			return err
		}
		target.Name = cert.Serial
		r.Agent = cert.Agent
		r.Session = cert.Session
		r.Destination = cert.Destination
		r.Serial = cert.Serial
		return nil
	default:
		return ca.Errorf(ca.BadRequest, "the request names nothing to revoke").
			WithHint("give an agent, a session, a serial or a destination")
	}
}

// checkAgentKnown also accepts an agent that has left the policy, since it may still have certificates.
func (c *CA) checkAgentKnown(ctx context.Context, snap *snapshot, agent string) error {
	sessions, err := c.store.Sessions(ctx, SessionFilter{Agents: []string{agent}, Limit: 1})
	if err != nil {
		return storeError(err)
	}
	mayBeInPolicy := snap.policy.Agents[agent] || snap.unreadable != nil && protocol.ValidName(agent)
	if len(sessions) == 0 && !mayBeInPolicy {
		return snap.errNoAgent(agent)
	}
	return nil
}

// agentCertificate returns the record of the agent's credential with a serial, as an operator typed it.
func (c *CA) agentCertificate(ctx context.Context, typed string) (*ledger.Record, error) {
	serial, err := protocol.ParseSerial(typed)
	if err != nil {
		return nil, err
	}
	cert, err := c.store.Certificate(ctx, serial)
	switch {
	case err != nil:
		return nil, storeError(err)
	case cert == nil:
		return nil, ca.Errorf(ca.NotFound, "no certificate has the serial %s", serial).
			WithHint("give hex for X.509 and decimal for SSH, as `mayfly audit list` prints them")
	case cert.Session == "":
		const problem = "that is not an agent's certificate, and no verifier would learn of its revocation"
		return nil, ca.Errorf(ca.BadRequest, problem).
			WithHint("replace the roots with `mayfly rotate %s --compromised`", cert.Destination)
	default:
		return cert, nil
	}
}

// awaitGuards fills in which guards of each destination have every revocation so far.
func (c *CA) awaitGuards(ctx context.Context, results []RevocationResult) error {
	snap, err := c.current(ctx)
	if err != nil {
		return err
	}
	deadline := time.Now().Add(confirmTimeout)
	for i := range results {
		for {
			lagging, err := c.listConfirmations(ctx, snap, &results[i])
			if err != nil {
				return err
			}
			if !lagging || !time.Now().Before(deadline) {
				break
			}
			time.Sleep(confirmEvery)
		}
	}
	return nil
}

// listConfirmations also reports whether a guard that normally enforces revocations has yet to confirm.
func (c *CA) listConfirmations(ctx context.Context, snap *snapshot, r *RevocationResult) (lagging bool, _ error) {
	guards, err := c.guardsAt(ctx, snap, r.Destination)
	r.Confirmed, r.Unconfirmed = nil, nil
	for _, g := range guards {
		state := g.Enforcement(c.now())
		if state == Enforced {
			r.Confirmed = append(r.Confirmed, g.Name())
		} else {
			r.Unconfirmed = append(r.Unconfirmed, g.Name())
		}
		lagging = lagging || state == Lagging
	}
	return lagging, err
}
