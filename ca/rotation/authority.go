package rotation

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
)

// A Purpose says whom an authority certifies.
type Purpose string

// The purposes.
const (
	ForCA      Purpose = "ca"      // the CA's own TLS listener
	ForClients Purpose = "clients" // the agents that reach one destination
	ForHosts   Purpose = "hosts"   // the servers of one destination, once a guard asks
)

// An Authority is the root keys of one purpose, in generations.
type Authority struct {
	ID          string // random, so a destination that comes back gets new roots
	Purpose     Purpose
	Destination string
	Kind        pki.Kind
	Removed     bool
	Automatic   bool         // the CA takes the next steps of its rotation by itself
	ETag        string       // random, and new with each change
	Generations []Generation // oldest first
}

// A Generation is one root of an authority.
type Generation struct {
	Number      int
	State       State
	Since       time.Time // when it entered that state
	CreatedAt   time.Time
	Key         pki.Key
	Certificate []byte // self-signed, for the kind X509
	// LastExpiry is that of the longest-lived credential under it. The store
	// keeps it current; a view has it only for a root that signs no more.
	LastExpiry time.Time
	KnownAt    time.Time // for hosts and JWTs: when all who need to will have heard of it
}

func (a *Authority) String() string {
	switch a.Purpose {
	case ForCA:
		return "the CA's own TLS"
	case ForHosts:
		return a.Destination + "'s hosts"
	default:
		return a.Destination
	}
}

// ExpiresAt returns when the root's certificate does. A root for SSH or JWTs has none, and never expires.
func (g *Generation) ExpiresAt() time.Time {
	if cert, err := x509.ParseCertificate(g.Certificate); err == nil {
		return cert.NotAfter
	}
	return time.Time{}
}

// CachedUntil returns when the last copy of the JWKS that was served so far runs out.
func (a *Authority) CachedUntil(cache time.Duration, now time.Time) time.Time {
	until := now.Add(cache + time.Second) // It is served until this commit is over.
	for _, g := range a.Generations {
		if g.KnownAt.After(until) {
			until = g.KnownAt
		}
	}
	return until
}

// In returns the generation in that state, or nil.
func (a *Authority) In(state State) *Generation {
	if i := slices.IndexFunc(a.Generations, func(g Generation) bool { return g.State == state }); i >= 0 {
		return &a.Generations[i]
	}
	return nil
}

// Next returns the step that a rotation under way takes next, or "" if there is none.
func (a *Authority) Next() Step {
	switch {
	case a.In(Staged) != nil:
		return Activate
	case a.In(Retiring) != nil:
		return Retire
	default:
		return ""
	}
}

// Wait returns why the next step could refuse a valid client, or nil if it cannot.
func (a *Authority) Wait(verifiers Verifiers, now time.Time) *Wait {
	until := func(t time.Time, why string) *Wait {
		if !now.After(t) {
			return &Wait{Why: fmt.Sprintf("%s, until %s", why, t.UTC().Format(time.RFC3339)), Until: t}
		}
		return nil
	}
	switch staged, retiring := a.In(Staged), a.In(Retiring); {
	case staged != nil && a.Kind.Traits().PublishedRoots:
		w := until(staged.KnownAt, "verifiers may have cached a JWKS without the new key")
		if !verifiers.FetchKeys {
			w = cmp.Or(w, &Wait{Why: "a verifier may hold a copy of the JWKS without the new key"})
			w.ForOperator = true
		}
		return w
	case staged != nil && a.Purpose == ForClients:
		return waitForGuards(verifiers.Guards, staged.Number)
	case staged != nil && a.Purpose == ForHosts:
		// Agents learn the hosts' roots with each credential.
		return until(staged.KnownAt, "agents hold credentials that came without the new root")
	case retiring != nil && a.Purpose == ForCA:
		// The old root vouches for the new one meanwhile, so activating needs no wait.
		w := until(retiring.Since.Add(caOverlap), "homes learn the new pin at their next call, and have time")
		if w != nil {
			w.ForOperator = true
		}
		return w
	case retiring != nil && !retiring.LastExpiry.IsZero():
		// A certificate is valid through its last second.
		return until(retiring.LastExpiry.Add(time.Second), fmt.Sprintf("credentials of generation %d are valid", retiring.Number))
	default:
		return nil
	}
}

// Take is the state machine. It changes a and returns the generation that the
// step was about, or fails and changes nothing. Stage and Compromise add fresh.
// Whether the time is right is for [Authority.Wait] to say.
func (a *Authority) Take(step Step, fresh *Generation, now time.Time) (*Generation, error) {
	move := func(g *Generation, to State) *Generation {
		g.State, g.Since = to, now
		return g
	}
	add := func(state State) *Generation {
		a.Generations = append(a.Generations, *fresh)
		return move(&a.Generations[len(a.Generations)-1], state)
	}
	switch active, staged, retiring := a.In(Active), a.In(Staged), a.In(Retiring); {
	case step == Stage && staged == nil && retiring == nil:
		return add(Staged), nil
	case step == Activate && staged != nil:
		move(active, Retiring)
		return move(staged, Active), nil
	case step == Retire && retiring != nil:
		// If this only tidies up after a rollback, the rotation that was asked for is still to come.
		a.Automatic = a.Automatic && retiring.Number > active.Number
		return move(retiring, Retired), nil
	case step == Rollback && staged != nil:
		a.Automatic = false
		return move(staged, Retired), nil
	case step == Rollback && retiring != nil:
		a.Automatic = false
		move(active, Retiring)
		return move(retiring, Active), nil
	case step == Compromise:
		for _, g := range []*Generation{active, staged, retiring} {
			if g != nil {
				move(g, Retired)
			}
		}
		a.Automatic = false
		return add(Active), nil
	case a.Next() == "":
		return nil, ca.Errorf(ca.BadStep, "%s has no rotation under way, so there is nothing to %s", a, step).WithHint("start one with `%s`", a.Command(Auto))
	default:
		return nil, ca.Errorf(ca.BadStep, "the rotation of %s cannot %s now", a, step).WithHint("its next step is `%s`, or else rollback", a.Command(a.Next()))
	}
}

// Command returns the command line that takes a step.
func (a *Authority) Command(step Step) string {
	target := map[Purpose]string{ForCA: "--ca", ForClients: a.Destination, ForHosts: a.Destination + " --hosts"}[a.Purpose]
	return strings.TrimSpace("mayfly rotate " + target + " " + string(step))
}

// RootName returns the name of one of the authority's roots.
func (a *Authority) RootName(generation int) pki.RootName {
	return pki.RootName{
		Purpose: string(a.Purpose), Destination: a.Destination, Generation: generation,
		ForClients: a.Purpose == ForClients,
	}
}
