package api

import (
	"context"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/engine"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func guard(g *engine.Guard, now time.Time) *pb.Guard {
	r, state := g.Report, "reporting"
	if g.Key == "" {
		state = "pending"
	} else if g.Silent(now) {
		state = "silent"
	}
	revocations := g.Revocations(now)
	report := &pb.Report{Enforces: revocations == engine.Enforced, Revision: r.Revision, HostGeneration: count(r.HostGeneration), HostExpiresAt: timestamp(r.HostExpiresAt), Problem: r.Problem}
	for _, generation := range r.Roots {
		report.Roots = append(report.Roots, count(generation))
	}
	return &pb.Guard{Name: g.Name(), Destination: g.Destination, Hosts: g.Hosts, State: state, ReportedAt: timestamp(r.At), Report: report, Revocations: string(revocations)}
}

func (s *service) AddGuard(ctx context.Context, req *pb.AddGuardRequest) (*pb.AddGuardResponse, error) {
	caller := callerOf(ctx)
	g, token, err := s.ca.AddGuard(ctx, caller, req.GetDestination(), req.GetHosts())
	if err != nil {
		return nil, err
	}
	return &pb.AddGuardResponse{Guard: guard(g, caller.Now()), Token: token.Encode(), TokenExpiresAt: timestamp(g.TokenExpiresAt)}, nil
}

func (s *service) ListGuards(ctx context.Context, req *pb.ListGuardsRequest) (*pb.ListGuardsResponse, error) {
	caller, reply := callerOf(ctx), &pb.ListGuardsResponse{}
	guards, err := s.ca.Guards(ctx, caller, req.GetDestination())
	for _, g := range guards {
		reply.Guards = append(reply.Guards, guard(g, caller.Now()))
	}
	return reply, err
}

func (s *service) RemoveGuard(ctx context.Context, req *pb.RemoveGuardRequest) (*pb.RemoveGuardResponse, error) {
	return &pb.RemoveGuardResponse{}, s.ca.RemoveGuard(ctx, attemptOf(ctx, req), req.GetDestination(), req.GetName())
}

func (s *service) Follow(req *pb.FollowRequest, stream grpc.ServerStreamingServer[pb.FollowResponse]) error {
	if !req.GetIncremental() {
		return ca.Errorf(ca.BadRequest, "this guard is older than its CA, and would misread the revocations").
			WithHint("upgrade the guard, or the Go module that it was built with")
	}
	return s.ca.Follow(stream.Context(), callerOf(stream.Context()), req.GetRevision(), func(f *engine.Feed) error {
		reply := &pb.FollowResponse{Position: f.Position}
		_, reply.Pins = s.ca.Roots()
		if !f.Heartbeat() {
			reply.Feed = feed(f)
		}
		return stream.Send(reply)
	})
}

func feed(f *engine.Feed) *pb.Feed {
	feed := &pb.Feed{Revoked: f.Revoked, KeepFor: durationpb.New(f.KeepFor), More: f.More, Revision: f.Revision}
	if f.Destination == nil {
		return feed
	}
	feed.Destination, feed.Hosts = destination(f.Destination), f.Guard.Hosts
	feed.Logins, feed.HostGeneration = f.Logins, count(f.HostGeneration)
	for _, r := range f.Roots {
		feed.Roots = append(feed.Roots, &pb.Root{Generation: count(r.Generation), Text: r.Text})
	}
	return feed
}

func (s *service) Acknowledge(ctx context.Context, req *pb.AcknowledgeRequest) (*pb.AcknowledgeResponse, error) {
	r := req.GetReport()
	report := engine.Report{Enforces: r.GetEnforces(), Revision: r.GetRevision(), HostGeneration: int(r.GetHostGeneration()), HostExpiresAt: instant(r.GetHostExpiresAt()), Problem: r.GetProblem()}
	for _, generation := range r.GetRoots() {
		report.Roots = append(report.Roots, int(generation))
	}
	if problem := r.GetRevocationProblem(); problem != "" {
		report.Enforces, report.Problem = false, strings.TrimSuffix(problem+"; "+report.Problem, "; ")
	}
	return &pb.AcknowledgeResponse{}, s.ca.Acknowledge(ctx, callerOf(ctx), report)
}

func (s *service) IssueHostCertificate(ctx context.Context, req *pb.IssueHostCertificateRequest) (*pb.IssueHostCertificateResponse, error) {
	cred, err := s.ca.IssueHost(ctx, callerOf(ctx), req.GetPublicKey())
	if err != nil {
		return nil, err
	}
	reply := &pb.IssueHostCertificateResponse{Certificate: cred.SSH, Generation: count(cred.Generation), ExpiresAt: timestamp(cred.ExpiresAt)}
	if cred.Kind == pki.X509 {
		reply.Certificate = cred.Chain[0]
	}
	return reply, nil
}

func (s *service) StartCommand(ctx context.Context, req *pb.StartCommandRequest) (*pb.StartCommandResponse, error) {
	cmd, err := s.ca.StartCommand(ctx, attemptOf(ctx, req), strconv.FormatUint(req.GetSerial(), 10), req.GetAsked(), req.GetForced())
	if err != nil {
		return nil, err
	}
	return &pb.StartCommandResponse{Id: cmd.ID, Until: timestamp(cmd.Until)}, nil
}

func (s *service) EndCommand(ctx context.Context, req *pb.EndCommandRequest) (*pb.EndCommandResponse, error) {
	return &pb.EndCommandResponse{}, s.ca.EndCommand(ctx, callerOf(ctx), req.GetId(), ca.Reason(req.GetCut()))
}
