package broker

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/mayfly-ca/mayfly/internal/protocol"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// A standing is what the CA last said of the session. It does not change.
type standing struct {
	session  *pb.Session
	policy   int32
	routes   []*route // in the order of their names
	byName   map[string]*route
	byHost   map[string][]*route // those for HTTP, by each host or pattern
	revoked  protocol.SerialSet
	over     error // why the session can do nothing any more
	replaced chan struct{}
}

// next keeps each route that has not changed, and with it its credentials and connections.
func (s *standing) next(said *pb.Standing) *standing {
	n := &standing{session: said.GetSession(), policy: said.GetPolicyVersion(), byName: map[string]*route{}, byHost: map[string][]*route{}, replaced: make(chan struct{})}
	for _, access := range said.GetDestinations() {
		r := s.byName[access.GetDestination().GetName()]
		if r == nil || n.policy != s.policy || !proto.Equal(r.Access, access) {
			r = newRoute(access)
		}
		n.routes, n.byName[r.name] = append(n.routes, r), r
		for _, host := range r.hosts {
			if r.protocol == overHTTP && !slices.Contains(n.byHost[host], r) {
				n.byHost[host] = append(n.byHost[host], r)
			}
		}
	}
	for _, entry := range said.GetRevoked() {
		n.revoked.Add(entry)
	}
	return n
}
