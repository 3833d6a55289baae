package api

import (
	"context"

	"github.com/mayfly-ca/mayfly/internal/engine"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (s *service) Revoke(ctx context.Context, req *pb.RevokeRequest) (*pb.RevokeResponse, error) {
	var target engine.Target
	switch t := req.GetTarget().(type) {
	case *pb.RevokeRequest_Agent:
		target = engine.Target{By: engine.ByAgent, Name: t.Agent}
	case *pb.RevokeRequest_Session:
		target = engine.Target{By: engine.BySession, Name: t.Session}
	case *pb.RevokeRequest_Serial:
		target = engine.Target{By: engine.BySerial, Name: t.Serial}
	case *pb.RevokeRequest_Destination:
		target = engine.Target{By: engine.ByDestination, Name: t.Destination}
	}
	reply := &pb.RevokeResponse{}
	if req.GetLift() {
		return reply, s.ca.Lift(ctx, attemptOf(ctx, req), target)
	}
	reach, err := s.ca.Revoke(ctx, attemptOf(ctx, req), target)
	for _, r := range reach {
		reply.Destinations = append(reply.Destinations, &pb.Reach{
			Destination: r.Destination, Certificates: count(r.Certificates), LastExpiry: timestamp(r.LastExpiry), Commands: count(r.Commands),
			Confirmed: r.Confirmed, Unconfirmed: r.Unconfirmed,
		})
	}
	return reply, err
}
