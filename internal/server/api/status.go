package api

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/plumbing/version"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (s *service) GetStatus(ctx context.Context, _ *pb.GetStatusRequest) (*pb.GetStatusResponse, error) {
	caller := callerOf(ctx)
	reply := &pb.GetStatusResponse{
		Ready:       s.ca.Health().Ready,
		Version:     version.String(),
		TrustDomain: s.ca.TrustDomain(),
		Address:     s.ca.Address(),
		Url:         s.URL,
		Role:        string(caller.Role),
		Name:        caller.Name,
		Session:     sessionToProto(caller.Session, caller.Now()),
	}
	reply.CaRoots, reply.Pins = s.ca.Roots()
	if caller.Role != policy.RoleOperator {
		return reply, nil // The rest names destinations and paths, which only operators may see.
	}
	reply.Secrets = s.checkIntegrations(context.WithoutCancel(ctx))
	h := s.ca.CheckHealth(ctx)
	reply.Ready = h.Ready
	reply.PolicyVersion = toInt32(caller.PolicyVersion())
	reply.KeyHolder = s.ca.KeyHolder()
	reply.FailedCalls = s.telemetry.failuresByReason()
	for _, p := range h.Problems {
		problem := &pb.Problem{Reason: string(p.Reason), Message: p.Message, Hint: p.Hint}
		if cause := errors.Unwrap(p); cause != nil {
			problem.Message += " (" + cause.Error() + ")"
		}
		reply.Problems = append(reply.Problems, problem)
	}
	for _, target := range caller.Blocks() {
		reply.Blocks = append(reply.Blocks, target.String())
	}
	// Ignore these errors, because a failing store is already among the problems.
	authorities, _ := s.ListAuthorities(ctx, nil)
	guards, _ := s.ListGuards(ctx, nil)
	reply.Authorities = authorities.GetAuthorities()
	reply.Guards = guards.GetGuards()
	return reply, nil
}

// checkIntegrations reads the secrets again, probes the platforms and the OIDC issuers, and describes the secrets.
func (s *service) checkIntegrations(ctx context.Context) (list []*pb.SecretStatus) {
	var wg sync.WaitGroup
	for _, env := range s.Environments {
		wg.Go(func() { env.CheckHealth(ctx) })
	}
	for _, issuer := range s.Tokens.Issuers {
		wg.Go(func() { issuer.CheckHealth(ctx) })
	}
	wg.Wait()
	for _, name := range slices.Sorted(maps.Keys(s.Environments)) {
		for _, status := range s.Environments[name].Status() {
			one := &pb.SecretStatus{
				Environment: name, Use: status.Use, Source: status.Source, Version: status.Version,
				Since: timestamp(status.Since), Until: timestamp(status.Until), LastUsed: timestamp(status.LastUsed),
			}
			if status.Problem != nil {
				one.Problem = status.Problem.Error()
			}
			list = append(list, one)
		}
	}
	return list
}

func (s *service) GetTrust(ctx context.Context, req *pb.GetTrustRequest) (*pb.GetTrustResponse, error) {
	t, err := s.ca.Trust(ctx, callerOf(ctx), req.GetDestination())
	if err != nil {
		return nil, err
	}
	return &pb.GetTrustResponse{
		Destination: destinationToProto(t.Destination),
		Roots:       t.Clients,
		HostTrust:   t.Hosts,
		Logins:      t.Logins,
		Issuer:      t.Issuer,
	}, nil
}
