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
	Uses []Use             // oldest first
	Pins map[string]string // by the parameter's name, across all grants
}

// A Use sums up a session's credentials for one destination, by one grant.
type Use struct {
	Destination, Rule string
	Count             int
	Last              time.Time // when the newest was issued
	Until             time.Time // when none is valid any more
}

// had returns one of the destinations that the session has had, or "".
func (t *Trail) had(destinations Set) string {
	if i := slices.IndexFunc(t.Uses, func(u Use) bool { return destinations[u.Destination] }); i >= 0 {
		return t.Uses[i].Destination
	}
	return ""
}

// holds returns the longest-lived of the session's valid credentials for the
// destinations, or for any if that is nil. A revoked one counts, since not every server would know.
func (t *Trail) holds(destinations Set, now time.Time) (longest Use) {
	for _, u := range t.Uses {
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
	for _, u := range t.Uses {
		delete(missing, u.Destination)
	}
	return cmp.Or(missing.Sorted()...)
}

func (t *Trail) spent(g *Grant) (count int) {
	for _, u := range t.Uses {
		if u.Rule == g.Name {
			count += u.Count
		}
	}
	return count
}
