package policy

import "slices"

// A Route is all that the policy says of one agent and one destination.
type Route struct {
	Agent       string
	Destination *Destination
	Grants      []*Grant // in the order in which they are tried
	Denials     []*Denial
	// ReverseDenials are denials of other destinations `after` this one. Each closes it while the session holds a credential for those.
	ReverseDenials []*Denial

	// Revoked is for the CA to set, while the agent or the destination is blocked.
	Revoked bool

	unreachable bool
}

// State returns "granted", "denied", "ungranted", "unreachable" or "revoked". A route that is
// granted still has its grants' terms, and may have a denial that the trail brings on.
func (r Route) State() string {
	switch {
	case slices.ContainsFunc(r.Denials, (*Denial).unconditional):
		return "denied"
	case r.Grants == nil:
		return "ungranted"
	case r.unreachable:
		return "unreachable"
	case r.Revoked:
		return "revoked"
	default:
		return "granted"
	}
}
