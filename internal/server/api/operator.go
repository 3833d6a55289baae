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
		Ready: s.ca.Health().Ready, Version: version.String(), TrustDomain: s.ca.TrustDomain(), Address: s.ca.Address(), Url: s.URL,
		Role: string(caller.Role), Name: caller.Name, Session: session(caller.Session, caller.Now()),
	}
	reply.CaRoots, reply.Pins = s.ca.Roots()
	if caller.Role != policy.RoleOperator {
		return reply, nil // Problems name destinations and paths.
	}
	reply.Secrets = s.examineOutside(context.WithoutCancel(ctx))
	h := s.ca.CheckHealth(ctx)
	reply.Ready, reply.PolicyVersion, reply.KeyHolder, reply.FailedCalls = h.Ready, count(caller.PolicyVersion()), s.ca.KeyHolder(), s.journal.byReason()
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
	// A store that cannot list these is among the problems.
	authorities, _ := s.ListAuthorities(ctx, nil)
	guards, _ := s.ListGuards(ctx, nil)
	reply.Authorities, reply.Guards = authorities.GetAuthorities(), guards.GetGuards()
	return reply, nil
}

// examineOutside reads the secrets, and asks the platforms and the issuers, afresh.
func (s *service) examineOutside(ctx context.Context) (list []*pb.SecretStatus) {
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
			list = append(list, one)
			if status.Problem != nil {
				one.Problem = status.Problem.Error()
			}
		}
	}
	return list
}

func (s *service) GetTrust(ctx context.Context, req *pb.GetTrustRequest) (*pb.GetTrustResponse, error) {
	t, err := s.ca.Trust(ctx, callerOf(ctx), req.GetDestination())
	if err != nil {
		return nil, err
	}
	return &pb.GetTrustResponse{Destination: destination(t.Destination), Roots: t.Clients, HostTrust: t.Hosts, Logins: t.Logins, Issuer: t.Issuer}, nil
}
