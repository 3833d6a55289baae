package console

import (
	"net/http"
	"slices"

	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const (
	routesAtOnce = 200
	// A grid that is wider or longer than this shows less than the list does.
	gridAgents, gridDestinations = 12, 100
)

type accessMap struct {
	*pb.ListRoutesResponse

	Grid []gridRow // nil unless the whole policy fits
}

type gridRow struct {
	Destination string
	Cells       []*pb.Route // for each agent; nil where no rule is about the pair
}

func (c *Console) access(r *http.Request) (any, error) {
	req := &pb.ListRoutesRequest{Agent: field(r, "agent"), Destination: field(r, "destination"), PageSize: routesAtOnce, PageToken: field(r, "page")}
	reply, err := c.api.ListRoutes(r.Context(), req)
	m, agents, destinations := accessMap{ListRoutesResponse: reply}, reply.GetAgents(), reply.GetDestinations()
	whole := req.GetAgent()+req.GetDestination()+req.GetPageToken()+reply.GetNextPageToken() == ""
	if !whole || len(reply.GetRoutes()) == 0 || len(agents) > gridAgents || len(destinations) > gridDestinations {
		return m, err
	}
	for _, name := range destinations {
		m.Grid = append(m.Grid, gridRow{name, make([]*pb.Route, len(agents))})
	}
	for _, route := range reply.GetRoutes() {
		m.Grid[slices.Index(destinations, route.GetDestination())].Cells[slices.Index(agents, route.GetAgent())] = route
	}
	return m, nil
}
