package api

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/engine"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (s *service) Enroll(ctx context.Context, req *pb.EnrollRequest) (*pb.EnrollResponse, error) {
	proof, _ := ctx.Value(proofKey{}).(engine.Proof)
	if proof.Token != nil {
		return nil, ca.Errorf(ca.UnknownCaller, "enrolling takes a key, and the call proved none").
			WithHint("prove a new key by TLS or by a token that it signs, " +
				"and send a workload's token as identity_token")
	}
	// Check the type and size of a TLS key. A bearer token has a nonce, and its key was checked with the token.
	if proof.Nonce == "" {
		if _, err := pki.NewPublicKey(clientCertificate(ctx).PublicKey); err != nil {
			return nil, err
		}
	}
	enrolled, g, err := s.enroll(ctx, proof, req)
	if err != nil {
		return nil, err
	}
	if g != nil {
		return &pb.EnrollResponse{Guard: guardToProto(g, g.Report.At)}, nil
	}
	return &pb.EnrollResponse{Session: sessionToProto(enrolled, enrolled.StartedAt)}, nil
}

func (s *service) enroll(
	ctx context.Context, proof engine.Proof, req *pb.EnrollRequest,
) (*engine.Session, *engine.Guard, error) {
	if req.GetIdentityToken() == "" {
		token, err := ca.ParseToken(req.GetToken())
		if err != nil {
			return nil, nil, err
		}
		return s.ca.Enroll(ctx, proof, token)
	}
	workload, err := s.Tokens.Verify(ctx, req.GetIdentityToken(), time.Now())
	if err != nil {
		return nil, nil, err
	}
	if workload.Token == nil {
		return nil, nil, ca.Errorf(ca.BearerInvalid, "identity_token is not from an OIDC issuer").
			WithHint("give the token of the pod or the CI run")
	}
	enrolled, err := s.ca.EnrollWorkload(ctx, proof, workload.Token)
	return enrolled, nil, err
}

func (s *service) ListDestinations(
	ctx context.Context, _ *pb.ListDestinationsRequest,
) (*pb.ListDestinationsResponse, error) {
	caller := callerOf(ctx)
	list, err := s.ca.Destinations(ctx, caller)
	if err != nil {
		return nil, err
	}
	return &pb.ListDestinationsResponse{Destinations: accessesToProto(caller, list)}, nil
}

func (s *service) WatchSession(
	_ *pb.WatchSessionRequest, stream grpc.ServerStreamingServer[pb.WatchSessionResponse],
) error {
	caller := callerOf(stream.Context())
	var sent *pb.Standing
	return s.ca.Watch(stream.Context(), caller, func(state *engine.SessionState, position string) error {
		reply := &pb.WatchSessionResponse{Position: position, Pins: s.pins()}
		if state != nil {
			current := &pb.Standing{
				Session:       sessionToProto(state.Session, caller.Now()),
				Destinations:  accessesToProto(caller, state.Destinations),
				Revoked:       state.Revoked,
				PolicyVersion: toInt32(state.Policy),
			}
			if !proto.Equal(current, sent) {
				reply.Standing = current
				sent = current
			}
		}
		return stream.Send(reply)
	})
}

func accessesToProto(caller *engine.Caller, list []engine.Access) (converted []*pb.Access) {
	for _, a := range list {
		g := a.Grant
		access := &pb.Access{
			Destination:      destinationToProto(a.Destination),
			Ttl:              durationpb.New(g.TTL),
			Login:            cmp.Or(g.Login.String(), caller.Name),
			HostTrust:        a.HostTrust,
			When:             g.When.String(),
			WhyRequired:      g.WhyRequired,
			Confirm:          g.Confirm != nil,
			Quota:            toInt32(g.Quota),
			OldestGeneration: toInt32(a.OldestRoot),
		}
		if a.Destination.Kind.Traits().HasOptions {
			access.Command = g.Command.String()
		}
		for _, p := range g.Params {
			if p.Bind == nil {
				access.Params = append(access.Params, &pb.Parameter{
					Name:   p.Name,
					Type:   string(p.Type),
					Pinned: p.Pin,
					Hint:   p.Hint,
				})
			}
		}
		converted = append(converted, access)
	}
	return converted
}

func (s *service) Issue(ctx context.Context, req *pb.IssueRequest) (*pb.IssueResponse, error) {
	cred, err := s.ca.Issue(ctx, callerOf(ctx), &engine.Request{
		Destination: req.GetDestination(),
		PublicKey:   req.GetPublicKey(),
		CSR:         req.GetCsr(),
		TTL:         req.GetTtl().AsDuration(),
		Why:         req.GetWhy(),
		Params:      req.GetParams(),
		Approval:    req.GetApproval(),
		Attempt:     req.GetAttempt(),
	})
	if err != nil {
		return nil, err
	}
	reply := &pb.IssueResponse{
		Serial:      cred.Serial,
		IssuedAt:    timestamp(cred.IssuedAt),
		ExpiresAt:   timestamp(cred.ExpiresAt),
		ShortenedBy: cred.ShortenedBy,
		HostTrust:   cred.HostTrust,
		Rationed:    cred.Rationed,
		SingleUse:   cred.SingleUse,
		Generation:  toInt32(cred.Generation),
	}
	switch cred.Kind {
	case pki.X509:
		reply.Credential = &pb.IssueResponse_X509{X509: &pb.X509Credential{Chain: cred.Chain}}
	case pki.JWT:
		reply.Credential = &pb.IssueResponse_Jwt{Jwt: cred.JWT}
	case pki.SSH:
		reply.Credential = &pb.IssueResponse_Ssh{Ssh: &pb.SSHCredential{Certificate: cred.SSH}}
	default:
		return nil, fmt.Errorf("the API has no message for a credential of kind %q", cred.Kind)
	}
	return reply, nil
}
