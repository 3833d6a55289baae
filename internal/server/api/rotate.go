package api

import (
	"cmp"
	"context"
	"slices"

	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/engine"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (s *service) Rotate(ctx context.Context, req *pb.RotateRequest) (*pb.RotateResponse, error) {
	purpose := cmp.Or(rotation.Purpose(req.GetPurpose()), rotation.ForClients)
	r, err := s.ca.Rotate(ctx, callerWithAttempt(ctx, req), purpose, req.GetDestination(), rotation.Step(req.GetStep()))
	if err != nil {
		return nil, err
	}
	return &pb.RotateResponse{Authority: authorityToProto(r, 0)}, nil
}

func (s *service) ListAuthorities(
	ctx context.Context, req *pb.ListAuthoritiesRequest,
) (*pb.ListAuthoritiesResponse, error) {
	rotations, err := s.ca.Rotations(ctx, callerOf(ctx), req.GetDestination())
	reply := &pb.ListAuthoritiesResponse{}
	for _, r := range rotations {
		reply.Authorities = append(reply.Authorities, authorityToProto(r, req.GetRetired()))
	}
	return reply, err
}

// authorityToProto leaves out retired generations, except for the given number of the most recent.
func authorityToProto(r engine.Rotation, retired int32) *pb.Authority {
	a := &pb.Authority{
		Purpose:     string(r.Purpose),
		Destination: r.Destination,
		Kind:        string(r.Kind),
		NextStep:    string(r.Next()),
		Driven:      r.Automatic,
	}
	for _, g := range slices.Backward(r.Generations) {
		if g.State == rotation.Retired {
			if retired <= 0 {
				continue
			}
			retired--
		}
		a.Generations = append(a.Generations, &pb.Generation{
			Number:    toInt32(g.Number),
			State:     string(g.State),
			CreatedAt: timestamp(g.CreatedAt),
			ExpiresAt: timestamp(g.ExpiresAt()),
			Since:     timestamp(g.Since),
		})
	}
	slices.Reverse(a.Generations)
	if w := r.Wait; w != nil {
		a.Wait = &pb.Wait{Why: w.Why, Guards: w.Guards, Until: timestamp(w.Until), ForOperator: w.ForOperator}
	}
	return a
}
