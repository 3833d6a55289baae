package api

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/mayfly-ca/mayfly/internal/engine"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (s *service) StartSession(ctx context.Context, req *pb.StartSessionRequest) (*pb.StartSessionResponse, error) {
	caller := callerWithAttempt(ctx, req)
	started, token, err := s.ca.StartSession(ctx, caller, engine.SessionRequest{
		Agent:           req.GetAgent(),
		Anchors:         req.GetAnchors(),
		TTL:             req.GetTtl().AsDuration(),
		Environment:     req.GetEnvironment(),
		PlatformSession: req.GetPlatformSession(),
	})
	if err != nil {
		return nil, err
	}
	return &pb.StartSessionResponse{
		Session:        sessionToProto(started, caller.Now()),
		Token:          token.Encode(),
		TokenExpiresAt: timestamp(started.TokenExpiresAt),
	}, nil
}

func (s *service) ListSessions(ctx context.Context, req *pb.ListSessionsRequest) (*pb.ListSessionsResponse, error) {
	p, err := pageOf(req)
	if err != nil {
		return nil, err
	}
	caller := callerOf(ctx)
	filter := engine.SessionFilter{Before: p.cursor, Limit: p.size}
	if req.GetAgent() != "" {
		filter.Agents = []string{req.GetAgent()}
	}
	if !req.GetAll() {
		filter.LiveAt = caller.Now()
	}
	sessions, err := s.ca.Sessions(ctx, caller, filter)
	if err != nil {
		return nil, err
	}
	reply := &pb.ListSessionsResponse{}
	for _, one := range sessions {
		converted := sessionToProto(one, caller.Now())
		reply.Sessions = append(reply.Sessions, converted)
		if reply.NextPageToken = p.add(proto.Size(converted), one.Seq); reply.NextPageToken != "" {
			break
		}
	}
	return reply, nil
}

func (s *service) GetSession(ctx context.Context, req *pb.GetSessionRequest) (*pb.GetSessionResponse, error) {
	caller := callerOf(ctx)
	found, trail, err := s.ca.Session(ctx, caller, req.GetId())
	if err != nil {
		return nil, err
	}
	return &pb.GetSessionResponse{Session: sessionToProto(found, caller.Now()), Trail: trailToProto(trail.Entries)}, nil
}

func (s *service) EndSession(ctx context.Context, req *pb.EndSessionRequest) (*pb.EndSessionResponse, error) {
	caller := callerOf(ctx)
	ended, err := s.ca.EndSession(ctx, caller, req.GetId())
	if err != nil {
		return nil, err
	}
	return &pb.EndSessionResponse{Session: sessionToProto(ended, caller.Now())}, nil
}

func (s *service) VerifyWebhook(ctx context.Context, req *pb.VerifyWebhookRequest) (*pb.VerifyWebhookResponse, error) {
	w, err := s.ca.VerifyWebhook(ctx, callerOf(ctx), req.GetEnvironment(), engine.Delivery{
		ID:        req.GetId(),
		Timestamp: req.GetTimestamp(),
		Signature: req.GetSignature(),
		Body:      req.GetBody(),
		Attempt:   req.GetAttempt(),
	})
	if err != nil {
		return nil, err
	}
	return &pb.VerifyWebhookResponse{
		Id:            req.GetId(),
		Secret:        toInt32(w.Secret),
		SecretVersion: w.Version,
		EventType:     w.Type,
		Subject:       w.Subject,
		EndedSession:  w.Ended,
	}, nil
}
