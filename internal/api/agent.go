package api

import (
	"context"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/mayfly-ca/mayfly/ca"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (s *service) Enroll(ctx context.Context, req *pb.EnrollRequest) (*pb.EnrollResponse, error) {
	token, err := ca.ParseToken(req.GetToken())
	if err != nil {
		return nil, err
	}
	key, err := ca.NewPublicKey(clientCertificate(ctx).PublicKey)
	if err != nil {
		return nil, err
	}
	enrolled, g, err := s.ca.Enroll(ctx, key, token)
	if err != nil {
		return nil, err
	}
	if g != nil {
		return &pb.EnrollResponse{Guard: guard(g, g.Report.At)}, nil
	}
	return &pb.EnrollResponse{Session: session(enrolled, enrolled.StartedAt)}, nil
}

func (s *service) ListDestinations(ctx context.Context, _ *pb.ListDestinationsRequest) (*pb.ListDestinationsResponse, error) {
	caller, reply := callerOf(ctx), &pb.ListDestinationsResponse{}
	for _, a := range s.ca.Destinations(caller) {
		access := &pb.Access{Destination: destination(a.Destination), Ttl: durationpb.New(a.Grant.TTL), Login: a.Grant.LoginFor(caller.Name)}
		if a.Destination.Kind == ca.SSH {
			access.Command = a.Grant.Command
		}
		reply.Destinations = append(reply.Destinations, access)
	}
	return reply, nil
}

func (s *service) Issue(ctx context.Context, req *pb.IssueRequest) (*pb.IssueResponse, error) {
	cred, err := s.ca.Issue(ctx, callerOf(ctx), &ca.Request{
		Destination: req.GetDestination(), PublicKey: req.GetPublicKey(), CSR: req.GetCsr(), TTL: req.GetTtl().AsDuration(),
	})
	if err != nil {
		return nil, err
	}
	reply := &pb.IssueResponse{Serial: cred.Serial, IssuedAt: timestamp(cred.IssuedAt), ExpiresAt: timestamp(cred.ExpiresAt), ShortenedBy: cred.ShortenedBy, HostTrust: cred.HostTrust}
	switch cred.Kind {
	case ca.X509:
		reply.Credential = &pb.IssueResponse_X509{X509: &pb.X509Credential{Chain: cred.Chain}}
	case ca.SSH:
		reply.Credential = &pb.IssueResponse_Ssh{Ssh: &pb.SSHCredential{Certificate: cred.SSH}}
	}
	return reply, nil
}
