package policy

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// A Trail is what a session has been issued so far. It is kept whatever the
// policy says, so that a rule added later knows of what came before.
type Trail struct {
	Entries []TrailEntry      // oldest first
	Pins    map[string]string // by the parameter's name, across all grants
}

// A TrailEntry sums up a session's credentials for one destination, by one grant.
type TrailEntry struct {
	Destination, Rule string
	Count             int
	Last              time.Time // when the newest was issued
	Until             time.Time // when none is valid any more
}

// had returns one of the destinations that the session has had, or "".
func (t *Trail) had(destinations Set) string {
	if i := slices.IndexFunc(t.Entries, func(u TrailEntry) bool { return destinations[u.Destination] }); i >= 0 {
		return t.Entries[i].Destination
	}
	return ""
}

// holds returns the longest-lived of the session's valid credentials for the
// destinations, or for any if that is nil. A revoked one counts, since not every server would know.
func (t *Trail) holds(destinations Set, now time.Time) (longest TrailEntry) {
	for _, u := range t.Entries {
		// A certificate is valid through its last second.
		if (destinations == nil || destinations[u.Destination]) && now.Before(u.Until.Add(time.Second)) && u.Until.After(longest.Until) {
			longest = u
		}
	}
	return longest
}

// lacks returns one of the destinations that the session has not had, or "".
func (t *Trail) lacks(destinations Set) string {
	if len(destinations) == 0 {
		return ""
	}
	missing := maps.Clone(destinations)
	for _, u := range t.Entries {
		delete(missing, u.Destination)
	}
	return cmp.Or(missing.Sorted()...)
}

func (t *Trail) countFor(g *Grant) (count int) {
	for _, u := range t.Entries {
		if u.Rule == g.Name {
			count += u.Count
		}
	}
	return count
}
