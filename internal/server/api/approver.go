package api

import (
	"context"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/mayfly-ca/mayfly/internal/engine"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func approval(a *engine.Approval) *pb.Approval {
	return &pb.Approval{
		Id: a.ID, State: string(a.State), Agent: a.Agent, Destination: a.Destination, Rule: a.Rule, Values: values(a.Values), Login: a.Login, Command: a.Command,
		UnverifiedReason: a.Why, Approvers: a.Approvers, RequestedAt: timestamp(a.RequestedAt), ExpiresAt: timestamp(a.ExpiresAt), DecidedBy: a.DecidedBy, Period: a.Period,
	}
}

func (s *service) ListApprovals(ctx context.Context, req *pb.ListApprovalsRequest) (*pb.ListApprovalsResponse, error) {
	p, err := pageOf(req)
	if err != nil {
		return nil, err
	}
	caller, filter := callerOf(ctx), engine.ApprovalFilter{ID: strings.ToLower(req.GetId()), Before: p.before, Limit: p.size}
	if req.GetOldestFirst() {
		filter.OldestFirst, filter.After, filter.Before = true, p.before, 0
	}
	if !req.GetAll() {
		filter.State = engine.Pending
	}
	cases, err := s.ca.Approvals(ctx, caller, filter)
	reply := &pb.ListApprovalsResponse{}
	for _, c := range cases {
		a := approval(c.Approval)
		a.Session, a.Trail, a.Refused, a.Pruned = session(c.SessionDetail, caller.Now()), uses(c.Trail), count(c.Refused), c.Pruned
		if c.TTL > 0 {
			a.Ttl, a.Extensions = durationpb.New(c.TTL), c.Extensions
		}
		for i := range c.Refusals {
			a.Refusals = append(a.Refusals, record(&c.Refusals[i]))
		}
		reply.Approvals = append(reply.Approvals, a)
		if reply.NextPageToken = p.add(proto.Size(a), c.Seq); reply.NextPageToken != "" {
			break
		}
	}
	return reply, err
}

func (s *service) Approve(ctx context.Context, req *pb.ApproveRequest) (*pb.ApproveResponse, error) {
	a, err := s.ca.ResolveApproval(ctx, attemptOf(ctx, req), req.GetId(), true, req.GetPeriod().AsDuration())
	if err != nil {
		return nil, err
	}
	return &pb.ApproveResponse{Approval: approval(a)}, nil
}

func (s *service) Deny(ctx context.Context, req *pb.DenyRequest) (*pb.DenyResponse, error) {
	a, err := s.ca.ResolveApproval(ctx, attemptOf(ctx, req), req.GetId(), false, 0)
	if err != nil {
		return nil, err
	}
	return &pb.DenyResponse{Approval: approval(a)}, nil
}
