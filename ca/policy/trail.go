package policy

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// A Trail is the history of what a session has been issued. The CA keeps it whatever the policy says, so that a rule
// which is added later also takes earlier credentials into account.
type Trail struct {
	// Entries is in order of first issue.
	Entries []TrailEntry
	// Pins holds the value of each pinned parameter, by name. All grants share these names.
	Pins map[string]string
}

// A TrailEntry sums up the credentials that one grant has given a session for one destination.
type TrailEntry struct {
	// Destination is the destination's name.
	Destination string
	// Rule is the grant's name.
	Rule string
	// Count is the number of credentials.
	Count int
	// Last is when the newest credential was issued.
	Last time.Time
	// Until is when the last of the credentials expires.
	Until time.Time
}

// firstIssued returns the first of the destinations for which the session was issued a credential, or "".
func (t *Trail) firstIssued(destinations Set) string {
	if i := slices.IndexFunc(t.Entries, func(e TrailEntry) bool { return destinations[e.Destination] }); i >= 0 {
		return t.Entries[i].Destination
	}
	return ""
}

// longestHeld returns the entry with the longest-lived valid credential for one of the destinations, or for any
// destination if the set is nil. A revoked credential counts, because some servers may not know of the revocation.
func (t *Trail) longestHeld(destinations Set, now time.Time) (longest TrailEntry) {
	for _, entry := range t.Entries {
		if destinations != nil && !destinations[entry.Destination] {
			continue
		}
		valid := now.Before(entry.Until.Add(time.Second)) // A certificate is valid through its last second.
		if valid && entry.Until.After(longest.Until) {
			longest = entry
		}
	}
	return longest
}

// firstMissing returns the first, by name, of the destinations for which the session was issued nothing, or "".
func (t *Trail) firstMissing(destinations Set) string {
	if len(destinations) == 0 {
		return ""
	}
	missing := maps.Clone(destinations)
	for _, entry := range t.Entries {
		delete(missing, entry.Destination)
	}
	return cmp.Or(missing.Sorted()...)
}

// countFor returns the number of credentials that the grant has given the session.
func (t *Trail) countFor(g *Grant) (count int) {
	for _, entry := range t.Entries {
		if entry.Rule == g.Name {
			count += entry.Count
		}
	}
	return count
}
