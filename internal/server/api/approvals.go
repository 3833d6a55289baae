package api

import (
	"context"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/mayfly-ca/mayfly/internal/engine"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func approvalToProto(a *engine.Approval) *pb.Approval {
	return &pb.Approval{
		Id:               a.ID,
		State:            string(a.State),
		Agent:            a.Agent,
		Destination:      a.Destination,
		Rule:             a.Rule,
		Values:           valuesToProto(a.Values),
		Login:            a.Login,
		Command:          a.Command,
		UnverifiedReason: a.Why,
		Approvers:        a.Approvers,
		RequestedAt:      timestamp(a.RequestedAt),
		ExpiresAt:        timestamp(a.ExpiresAt),
		DecidedBy:        a.DecidedBy,
		Period:           a.Period,
	}
}

func (s *service) ListApprovals(ctx context.Context, req *pb.ListApprovalsRequest) (*pb.ListApprovalsResponse, error) {
	p, err := pageOf(req)
	if err != nil {
		return nil, err
	}
	caller := callerOf(ctx)
	filter := engine.ApprovalFilter{ID: strings.ToLower(req.GetId()), Limit: p.size}
	if req.GetOldestFirst() {
		filter.OldestFirst = true
		filter.After = p.cursor
	} else {
		filter.Before = p.cursor
	}
	if !req.GetAll() {
		filter.State = engine.Pending
	}
	details, err := s.ca.Approvals(ctx, caller, filter)
	reply := &pb.ListApprovalsResponse{}
	for _, c := range details {
		a := approvalToProto(c.Approval)
		a.Session = sessionToProto(c.SessionDetail, caller.Now())
		a.Trail = trailToProto(c.Trail)
		a.Refused = toInt32(c.Refused)
		a.Pruned = c.Pruned
		if c.TTL > 0 {
			a.Ttl = durationpb.New(c.TTL)
			a.Extensions = c.Extensions
		}
		for i := range c.Refusals {
			a.Refusals = append(a.Refusals, recordToProto(&c.Refusals[i]))
		}
		reply.Approvals = append(reply.Approvals, a)
		if reply.NextPageToken = p.add(proto.Size(a), c.Seq); reply.NextPageToken != "" {
			break
		}
	}
	return reply, err
}

func (s *service) Approve(ctx context.Context, req *pb.ApproveRequest) (*pb.ApproveResponse, error) {
	a, err := s.ca.ResolveApproval(ctx, callerWithAttempt(ctx, req), req.GetId(), true, req.GetPeriod().AsDuration())
	if err != nil {
		return nil, err
	}
	return &pb.ApproveResponse{Approval: approvalToProto(a)}, nil
}

func (s *service) Deny(ctx context.Context, req *pb.DenyRequest) (*pb.DenyResponse, error) {
	a, err := s.ca.ResolveApproval(ctx, callerWithAttempt(ctx, req), req.GetId(), false, 0)
	if err != nil {
		return nil, err
	}
	return &pb.DenyResponse{Approval: approvalToProto(a)}, nil
}
