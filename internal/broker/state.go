package broker

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/mayfly-ca/mayfly/internal/protocol"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// A sessionState is an immutable snapshot of what the CA last said about the session.
type sessionState struct {
	session       *pb.Session
	policyVersion int32
	routes        []*route // in the order of their names
	byName        map[string]*route
	byHost        map[string][]*route // the HTTP routes, by each host or pattern
	revoked       protocol.SerialSet
	ended         error         // why the session can do nothing any more, or nil
	replaced      chan struct{} // It is closed when there is a newer state.
}

// next returns the state after an update. It keeps each route that has not changed, and with
// that route its credentials and connections.
func (s *sessionState) next(update *pb.Standing) *sessionState {
	n := &sessionState{
		session:       update.GetSession(),
		policyVersion: update.GetPolicyVersion(),
		byName:        map[string]*route{},
		byHost:        map[string][]*route{},
		replaced:      make(chan struct{}),
	}
	for _, access := range update.GetDestinations() {
		r := s.byName[access.GetDestination().GetName()]
		if r == nil || n.policyVersion != s.policyVersion || !proto.Equal(r.Access, access) {
			r = newRoute(access)
		}
		n.routes = append(n.routes, r)
		n.byName[r.name] = r
		for _, host := range r.hosts {
			if r.protocol == overHTTP && !slices.Contains(n.byHost[host], r) {
				n.byHost[host] = append(n.byHost[host], r)
			}
		}
	}
	for _, entry := range update.GetRevoked() {
		n.revoked.Add(entry)
	}
	return n
}

// outdated reports whether the credential must be replaced: it is revoked, its root is retired, or the policy has
// changed and might not grant it now. A rationed credential survives a change of the policy, because its
// replacement would use up a quota or an approval.
func (s *sessionState) outdated(c *credential) bool {
	r := s.byName[c.route.name]
	if r == nil {
		return false // Broker.begin refuses any use of a destination that is gone.
	}
	rootRetired := c.generation < r.GetOldestGeneration()
	routeChanged := r != c.route
	return s.revoked.Has(c.serial) || rootRetired || (routeChanged && !c.rationed)
}
