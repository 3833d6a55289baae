package api

import (
	"context"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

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
