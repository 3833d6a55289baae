package api

import (
	"context"
	"fmt"
	"path"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	reflectionalphapb "google.golang.org/grpc/reflection/grpc_reflection_v1alpha"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// roles says who may call what. A method that is neither here nor in public is
// refused to everyone.
var roles = map[string][]policy.Role{
	pb.MayflyService_GetStatus_FullMethodName:        {policy.RoleOperator, policy.RoleControlPlane, policy.RoleApprover, policy.RoleAgent, policy.RoleGuard},
	pb.MayflyService_StartSession_FullMethodName:     {policy.RoleOperator, policy.RoleControlPlane},
	pb.MayflyService_ListSessions_FullMethodName:     {policy.RoleOperator, policy.RoleControlPlane},
	pb.MayflyService_EndSession_FullMethodName:       {policy.RoleOperator, policy.RoleControlPlane},
	pb.MayflyService_VerifyWebhook_FullMethodName:    {policy.RoleOperator, policy.RoleControlPlane},
	pb.MayflyService_ListDestinations_FullMethodName: {policy.RoleAgent},
	pb.MayflyService_Issue_FullMethodName:            {policy.RoleAgent},
	pb.MayflyService_WatchSession_FullMethodName:     {policy.RoleAgent},
	pb.MayflyService_GetSession_FullMethodName:       {policy.RoleOperator},
	pb.MayflyService_ListRoutes_FullMethodName:       {policy.RoleOperator},
	pb.MayflyService_CountRecords_FullMethodName:     {policy.RoleOperator},
	pb.MayflyService_GetTrust_FullMethodName:         {policy.RoleOperator},
	pb.MayflyService_ApplyPolicy_FullMethodName:      {policy.RoleOperator},
	pb.MayflyService_ListRecords_FullMethodName:      {policy.RoleOperator},
	pb.MayflyService_Explain_FullMethodName:          {policy.RoleOperator},
	pb.MayflyService_GetCheckpoint_FullMethodName:    {policy.RoleOperator},
	pb.MayflyService_ExportLedger_FullMethodName:     {policy.RoleOperator},
	pb.MayflyService_PruneLedger_FullMethodName:      {policy.RoleOperator},
	pb.MayflyService_Rotate_FullMethodName:           {policy.RoleOperator},
	pb.MayflyService_ListAuthorities_FullMethodName:  {policy.RoleOperator},
	pb.MayflyService_Revoke_FullMethodName:           {policy.RoleOperator},
	pb.MayflyService_AddGuard_FullMethodName:         {policy.RoleOperator},
	pb.MayflyService_ListGuards_FullMethodName:       {policy.RoleOperator},
	pb.MayflyService_RemoveGuard_FullMethodName:      {policy.RoleOperator},

	pb.MayflyService_ListApprovals_FullMethodName: {policy.RoleApprover, policy.RoleOperator},
	pb.MayflyService_Approve_FullMethodName:       {policy.RoleApprover},
	pb.MayflyService_Deny_FullMethodName:          {policy.RoleApprover},

	pb.MayflyService_Follow_FullMethodName:               {policy.RoleGuard},
	pb.MayflyService_Acknowledge_FullMethodName:          {policy.RoleGuard},
	pb.MayflyService_IssueHostCertificate_FullMethodName: {policy.RoleGuard},
	pb.MayflyService_StartCommand_FullMethodName:         {policy.RoleGuard},
	pb.MayflyService_EndCommand_FullMethodName:           {policy.RoleGuard},
}

// public methods are gRPC's own, which tell nothing that is not in this repository
// but whether the CA is up. They speak gRPC's errors, not ours.
var public = map[string]bool{
	healthpb.Health_Check_FullMethodName:                                   true,
	healthpb.Health_Watch_FullMethodName:                                   true,
	reflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName:      true,
	reflectionalphapb.ServerReflection_ServerReflectionInfo_FullMethodName: true,
}

func (s *service) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
	received(ctx)
	if public[info.FullMethod] {
		return handler(ctx, req)
	}
	err = s.gate(ctx, info.FullMethod, true, func(ctx context.Context) (err error) {
		reply, err = handler(ctx, req)
		return err
	})
	// After the handler, so that whoever replaces the CA's root learns the new one.
	_, pins := s.ca.Roots()
	_ = grpc.SetTrailer(ctx, metadata.MD{pb.PinsTrailer: {strings.Join(pins, ",")}})
	return reply, err
}

func (s *service) stream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if public[info.FullMethod] {
		return handler(srv, stream)
	}
	return s.gate(stream.Context(), info.FullMethod, false, func(ctx context.Context) error { return handler(srv, callerStream{stream, ctx}) })
}

type callerStream struct {
	grpc.ServerStream

	ctx context.Context //nolint:containedctx // It is how gRPC hands a stream its context.
}

func (s callerStream) Context() context.Context { return s.ctx }

func (s callerStream) RecvMsg(m any) error {
	defer received(s.ctx)
	return s.ServerStream.RecvMsg(m)
}

// gate runs handler for a caller whose role has the method. It is also the one
// place where an error becomes a gRPC status.
func (s *service) gate(ctx context.Context, method string, unary bool, handler func(context.Context) error) (err error) {
	call, from := entry{method: path.Base(method)}, sourceOf(ctx, s.origin(ctx))
	if unary {
		call.began = time.Now()
	}
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
		}
		s.strangers.note(from, err)
		err = s.journal.report(ctx, call, err)
	}()
	if err := s.strangers.allow(from); err != nil {
		return err
	}
	proof, err := s.prove(ctx)
	if err != nil {
		return err
	}
	proof.From = from.origin
	endTurn, err := s.strangers.queue(ctx, from)
	if err != nil {
		return err
	}
	defer endTurn()
	if method == pb.MayflyService_Enroll_FullMethodName {
		return handler(context.WithValue(ctx, proofKey{}, proof)) // Its token is the authority.
	}
	return s.ca.As(ctx, proof, func(caller *engine.Caller) error {
		endTurn()
		call.caller = caller
		if err := s.admission.authenticated(ctx, caller); err != nil {
			return err
		}
		if !slices.Contains(roles[method], caller.Role) {
			return s.ca.Forbid(ctx, caller, call.method, roles[method]...)
		}
		return handler(context.WithValue(ctx, callerKey{}, caller))
	})
}

type (
	callerKey struct{}
	proofKey  struct{}
)

// callerOf returns the caller that gate let through.
func callerOf(ctx context.Context) *engine.Caller {
	caller, _ := ctx.Value(callerKey{}).(*engine.Caller)
	return caller
}
