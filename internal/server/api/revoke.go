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
		return reply, s.ca.Lift(ctx, callerWithAttempt(ctx, req), target)
	}
	results, err := s.ca.Revoke(ctx, callerWithAttempt(ctx, req), target)
	for _, r := range results {
		reply.Destinations = append(reply.Destinations, &pb.Reach{
			Destination:  r.Destination,
			Certificates: toInt32(r.Certificates),
			LastExpiry:   timestamp(r.LastExpiry),
			Commands:     toInt32(r.Commands),
			Confirmed:    r.Confirmed,
			Unconfirmed:  r.Unconfirmed,
		})
	}
	return reply, err
}
