package rotation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/internal/protocol"
)

// caOverlap is how long the CA's own old root stays trusted, unless an operator retires it sooner. No session lasts
// longer, so no agent can miss the change.
const caOverlap = protocol.MaxSessionTTL

// A Wait says why the next step of a rotation is not safe yet.
type Wait struct {
	// Why is the explanation for an operator.
	Why string
	// Guards names the guards that have not confirmed the new root.
	Guards []string
	// Until is when the wait ends, or the zero time if the wait is not for a time.
	Until time.Time
	// ForOperator means that the CA cannot know whether the step is safe. An operator who takes the step by name
	// vouches that it is. The operator must still wait for Until, except with the CA's own root.
	ForOperator bool
}

// Verifiers is what the CA knows of the servers that must trust an authority's roots.
type Verifiers struct {
	// FetchKeys means that every verifier of JWTs fetches the JWKS, and that none was given a fixed copy.
	FetchKeys bool
	// Guards has a report for each of the destination's guards.
	Guards []GuardReport
}

// A GuardReport says which roots a guard last saw its server trust.
type GuardReport struct {
	// Name is the guard's name.
	Name string
	// Enrolled is false for a guard that has not used its enrolment token yet.
	Enrolled bool
	// Roots lists the numbers of the generations that the server trusts.
	Roots []int
	// Problem is the fault that the guard reported, or "".
	Problem string
}

// Wait returns why taking the next step now could cause a valid client to be refused.
// It returns nil if the step is safe, or if no rotation is under way.
func (a *Authority) Wait(verifiers Verifiers, now time.Time) *Wait {
	staged, retiring := a.In(Staged), a.In(Retiring)
	switch {
	case staged != nil && a.Kind.Traits().PublishedRoots:
		return waitForJWKS(verifiers.FetchKeys, staged.KnownAt, now)
	case staged != nil && a.Purpose == ForClients:
		return waitForGuards(verifiers.Guards, staged.Number)
	case staged != nil && a.Purpose == ForHosts:
		// Agents receive the host roots with each credential.
		return waitUntil(staged.KnownAt, now, "agents hold credentials that came without the new root")
	case retiring != nil && a.Purpose == ForCA:
		// Activating the CA's own root needs no wait, because the old root vouches for the new one until it is retired.
		w := waitUntil(retiring.Since.Add(caOverlap), now,
			"callers learn the CA's new pin at their next call, so the old root stays trusted")
		if w != nil {
			w.ForOperator = true
		}
		return w
	case retiring != nil && !retiring.LastExpiry.IsZero():
		// A certificate is valid through its last second.
		why := fmt.Sprintf("credentials of generation %d are valid", retiring.Number)
		return waitUntil(retiring.LastExpiry.Add(time.Second), now, why)
	default:
		return nil
	}
}

// CachedUntil returns when every copy of the JWKS that has been served so far will have left the verifiers' caches.
// Cache is how long a verifier may keep a copy.
func (a *Authority) CachedUntil(cache time.Duration, now time.Time) time.Time {
	until := now.Add(cache + time.Second) // The old JWKS is served until the caller's transaction has committed.
	for _, g := range a.Generations {
		if g.KnownAt.After(until) {
			until = g.KnownAt
		}
	}
	return until
}

// waitUntil returns nil if the time end has passed.
func waitUntil(end, now time.Time, why string) *Wait {
	if now.After(end) {
		return nil
	}
	return &Wait{Why: fmt.Sprintf("%s, until %s", why, end.UTC().Format(time.RFC3339)), Until: end}
}

// waitForJWKS waits for caches to expire. Only an operator can know that a fixed copy of the JWKS has been updated.
func waitForJWKS(allFetch bool, knownAt, now time.Time) *Wait {
	w := waitUntil(knownAt, now, "verifiers may have cached a JWKS without the new key")
	if allFetch {
		return w
	}
	if w == nil {
		w = &Wait{Why: "a verifier may hold a copy of the JWKS without the new key"}
	}
	w.ForOperator = true
	return w
}

// waitForGuards returns nil once there are guards and each has confirmed that its server trusts the generation.
func waitForGuards(guards []GuardReport, generation int) *Wait {
	if len(guards) == 0 {
		return &Wait{Why: "no guard can confirm that the servers trust the new root", ForOperator: true}
	}
	var names, details []string
	for _, g := range guards {
		if !slices.Contains(g.Roots, generation) {
			names = append(names, g.Name)
			details = append(details, g.describe())
		}
	}
	if len(names) == 0 {
		return nil
	}
	why := fmt.Sprintf("generation %d is not confirmed by guard %s", generation, strings.Join(details, ", "))
	return &Wait{Why: why, Guards: names}
}

// describe returns the guard's name, with its problem if it has one.
func (g GuardReport) describe() string {
	switch {
	case !g.Enrolled:
		return g.Name + " (it has not enrolled)"
	case g.Problem != "":
		return g.Name + " (" + g.Problem + ")"
	default:
		return g.Name
	}
}
