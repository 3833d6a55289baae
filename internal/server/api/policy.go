package api

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (s *service) ApplyPolicy(ctx context.Context, req *pb.ApplyPolicyRequest) (*pb.ApplyPolicyResponse, error) {
	opts := s.Policy
	opts.ReadFile = policyfile.Sent(req.GetFiles())
	p, err := policyfile.Parse(cmp.Or(req.GetFileName(), "policy"), req.GetSource(), opts)
	if err != nil {
		return nil, err
	}
	caller := callerWithAttempt(ctx, req)
	old, err := s.ca.PolicyToReplace(ctx, caller)
	if err != nil {
		return nil, err
	}
	outdated, err := s.outdatedServers(ctx, caller, p)
	if err != nil {
		return nil, err
	}
	inForce, err := s.ca.ApplyPolicy(ctx, caller, p, req.GetRemoveDestinations(), req.GetDryRun())
	if err != nil {
		return nil, err
	}
	reply := &pb.ApplyPolicyResponse{Version: toInt32(inForce), Outdated: outdated}
	for _, c := range policyfile.Diff(old, p) {
		reply.Changes = append(reply.Changes, &pb.PolicyChange{
			Action:  c.Action,
			Section: c.Section,
			Name:    c.Name,
			Detail:  c.Detail,
		})
	}
	return reply, nil
}

// outdatedServers lists the servers whose printed configuration the next policy would make outdated.
func (s *service) outdatedServers(
	ctx context.Context, caller *engine.Caller, next *policy.Policy,
) ([]*pb.OutdatedServers, error) {
	found, err := s.ca.OutdatedBy(ctx, caller, next)
	var list []*pb.OutdatedServers
	for _, o := range found {
		list = append(list, &pb.OutdatedServers{
			Destination: o.Destination, Server: o.Server, Changed: o.Changed, Guards: o.Guards,
		})
	}
	return list, err
}

// ListRoutes uses an offset as its page token, because routes have no seq.
func (s *service) ListRoutes(ctx context.Context, req *pb.ListRoutesRequest) (*pb.ListRoutesResponse, error) {
	p, err := pageOf(req)
	if err != nil {
		return nil, err
	}
	caller := callerOf(ctx)
	routes, err := s.ca.Routes(ctx, caller, req.GetAgent(), req.GetDestination(), p.cursor, p.size)
	reply := &pb.ListRoutesResponse{
		PolicyVersion: toInt32(caller.PolicyVersion()),
		Agents:        caller.Policy().Agents.Sorted(),
		Destinations:  slices.Sorted(maps.Keys(caller.Policy().Destinations)),
	}
	for _, r := range routes {
		route := &pb.Route{
			Agent:       r.Agent,
			Destination: r.Destination.Name,
			Kind:        string(r.Destination.Kind),
			State:       r.State(),
		}
		for _, g := range r.Grants {
			route.Grants = append(route.Grants, &pb.Rule{
				Name:  g.Name,
				Line:  toInt32(g.Line),
				Terms: g.Describe(r.Destination.Kind),
			})
		}
		for _, d := range r.Denials {
			route.Denials = append(route.Denials, &pb.Rule{Name: d.Name, Line: toInt32(d.Line), Terms: d.Describe()})
		}
		for _, d := range r.ReverseDenials {
			route.Denials = append(route.Denials, &pb.Rule{
				Name:  d.Name,
				Line:  toInt32(d.Line),
				Terms: d.DescribeReverse(),
			})
		}
		reply.Routes = append(reply.Routes, route)
		reply.NextPageToken = p.add(proto.Size(route), p.cursor+int64(len(reply.Routes)))
		if reply.NextPageToken != "" {
			break
		}
	}
	return reply, err
}
