package console

import (
	"net/http"
	"slices"

	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const (
	routesPerPage = 200

	// A grid with more columns or rows than these is harder to read than the list of routes.
	maxGridAgents       = 12
	maxGridDestinations = 100
)

// An accessMap is the data of the page that shows which agent may reach which destination.
type accessMap struct {
	*pb.ListRoutesResponse

	Grid []gridRow // nil unless the whole policy fits
}

type gridRow struct {
	Destination string
	Cells       []*pb.Route // one for each agent; nil where no rule names both the agent and the destination
}

func (c *Console) access(r *http.Request) (any, error) {
	req := &pb.ListRoutesRequest{
		Agent:       filter(r, "agent"),
		Destination: filter(r, "destination"),
		PageSize:    routesPerPage,
		PageToken:   filter(r, "page"),
	}
	reply, err := c.api.ListRoutes(r.Context(), req)
	if err != nil {
		return nil, err
	}
	data := accessMap{ListRoutesResponse: reply}
	filtered := req.GetAgent() != "" || req.GetDestination() != ""
	paged := req.GetPageToken() != "" || reply.GetNextPageToken() != ""
	if !filtered && !paged {
		data.Grid = newGrid(reply)
	}
	return data, nil
}

// newGrid arranges routes by destination and agent. It returns nil if there are none, or if the grid would be too big.
func newGrid(reply *pb.ListRoutesResponse) []gridRow {
	agents := reply.GetAgents()
	destinations := reply.GetDestinations()
	if len(reply.GetRoutes()) == 0 || len(agents) > maxGridAgents || len(destinations) > maxGridDestinations {
		return nil
	}
	var grid []gridRow
	for _, name := range destinations {
		grid = append(grid, gridRow{Destination: name, Cells: make([]*pb.Route, len(agents))})
	}
	for _, route := range reply.GetRoutes() {
		row := slices.Index(destinations, route.GetDestination())
		column := slices.Index(agents, route.GetAgent())
		grid[row].Cells[column] = route
	}
	return grid
}
