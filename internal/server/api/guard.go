package api

import (
	"context"
	"fmt"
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

func guardToProto(g *engine.Guard, now time.Time) *pb.Guard {
	r := g.Report
	state := "reporting"
	if g.Key == "" {
		state = "pending"
	} else if g.Silent(now) {
		state = "silent"
	}
	revocations := g.Enforcement(now)
	report := &pb.Report{
		Enforces:       revocations == engine.Enforced,
		Revision:       r.Revision,
		HostGeneration: toInt32(r.HostGeneration),
		HostExpiresAt:  timestamp(r.HostExpiresAt),
		Problem:        r.Problem,
	}
	for _, generation := range r.Roots {
		report.Roots = append(report.Roots, toInt32(generation))
	}
	return &pb.Guard{
		Name:        g.Name(),
		Destination: g.Destination,
		Hosts:       g.Hosts,
		State:       state,
		ReportedAt:  timestamp(r.At),
		Report:      report,
		Revocations: string(revocations),
	}
}

func (s *service) AddGuard(ctx context.Context, req *pb.AddGuardRequest) (*pb.AddGuardResponse, error) {
	caller := callerOf(ctx)
	g, token, err := s.ca.AddGuard(ctx, caller, req.GetDestination(), req.GetHosts())
	if err != nil {
		return nil, err
	}
	return &pb.AddGuardResponse{
		Guard:          guardToProto(g, caller.Now()),
		Token:          token.Encode(),
		TokenExpiresAt: timestamp(g.TokenExpiresAt),
	}, nil
}

func (s *service) ListGuards(ctx context.Context, req *pb.ListGuardsRequest) (*pb.ListGuardsResponse, error) {
	caller := callerOf(ctx)
	reply := &pb.ListGuardsResponse{}
	guards, err := s.ca.Guards(ctx, caller, req.GetDestination())
	for _, g := range guards {
		reply.Guards = append(reply.Guards, guardToProto(g, caller.Now()))
	}
	return reply, err
}

func (s *service) RemoveGuard(ctx context.Context, req *pb.RemoveGuardRequest) (*pb.RemoveGuardResponse, error) {
	err := s.ca.RemoveGuard(ctx, callerWithAttempt(ctx, req), req.GetDestination(), req.GetName())
	return &pb.RemoveGuardResponse{}, err
}

func (s *service) Follow(req *pb.FollowRequest, stream grpc.ServerStreamingServer[pb.FollowResponse]) error {
	if !req.GetIncremental() {
		return ca.Errorf(ca.BadRequest, "this guard is older than its CA, and would misread the revocations").
			WithHint("upgrade the guard, or the Go module that it was built with")
	}
	ctx := stream.Context()
	return s.ca.Follow(ctx, callerOf(ctx), req.GetRevision(), func(f *engine.FeedMessage) error {
		reply := &pb.FollowResponse{Position: f.Position, Pins: s.pins()}
		if !f.Heartbeat() {
			reply.Feed = feedToProto(f)
		}
		return stream.Send(reply)
	})
}

func feedToProto(f *engine.FeedMessage) *pb.Feed {
	feed := &pb.Feed{Revoked: f.Revoked, KeepFor: durationpb.New(f.KeepFor), More: f.More, Revision: f.Revision}
	if f.Destination == nil {
		return feed
	}
	feed.Destination = destinationToProto(f.Destination)
	feed.Hosts = f.Guard.Hosts
	feed.Logins = f.Logins
	feed.HostGeneration = toInt32(f.HostGeneration)
	for _, r := range f.Roots {
		feed.Roots = append(feed.Roots, &pb.Root{Generation: toInt32(r.Generation), Text: r.Text})
	}
	return feed
}

func (s *service) Acknowledge(ctx context.Context, req *pb.AcknowledgeRequest) (*pb.AcknowledgeResponse, error) {
	r := req.GetReport()
	report := engine.Report{
		Enforces:       r.GetEnforces(),
		Revision:       r.GetRevision(),
		HostGeneration: int(r.GetHostGeneration()),
		HostExpiresAt:  timeOf(r.GetHostExpiresAt()),
		Problem:        r.GetProblem(),
	}
	for _, generation := range r.GetRoots() {
		report.Roots = append(report.Roots, int(generation))
	}
	if problem := r.GetRevocationProblem(); problem != "" {
		report.Enforces = false
		report.Problem = strings.TrimSuffix(problem+"; "+report.Problem, "; ")
	}
	return &pb.AcknowledgeResponse{}, s.ca.Acknowledge(ctx, callerOf(ctx), report)
}

func (s *service) IssueHostCertificate(
	ctx context.Context, req *pb.IssueHostCertificateRequest,
) (*pb.IssueHostCertificateResponse, error) {
	cred, err := s.ca.IssueHost(ctx, callerOf(ctx), req.GetPublicKey())
	if err != nil {
		return nil, err
	}
	reply := &pb.IssueHostCertificateResponse{
		Generation: toInt32(cred.Generation),
		ExpiresAt:  timestamp(cred.ExpiresAt),
	}
	switch cred.Kind {
	case pki.X509:
		reply.Certificate = cred.Chain[0]
	case pki.SSH:
		reply.Certificate = cred.SSH
	default:
		return nil, fmt.Errorf("the API has no format for a host certificate of kind %q", cred.Kind)
	}
	return reply, nil
}

func (s *service) StartCommand(ctx context.Context, req *pb.StartCommandRequest) (*pb.StartCommandResponse, error) {
	serial := strconv.FormatUint(req.GetSerial(), 10)
	cmd, err := s.ca.StartCommand(ctx, callerWithAttempt(ctx, req), serial, req.GetAsked(), req.GetForced())
	if err != nil {
		return nil, err
	}
	return &pb.StartCommandResponse{Id: cmd.ID, Until: timestamp(cmd.Until)}, nil
}

func (s *service) EndCommand(ctx context.Context, req *pb.EndCommandRequest) (*pb.EndCommandResponse, error) {
	return &pb.EndCommandResponse{}, s.ca.EndCommand(ctx, callerOf(ctx), req.GetId(), ca.Reason(req.GetCut()))
}
