package api

import (
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	reflectionalphapb "google.golang.org/grpc/reflection/grpc_reflection_v1alpha"

	"github.com/mayfly-ca/mayfly/ca/policy"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// methodRoles says which roles may call each method. The engine checks roles too; this table is a second line of
// defence. A method that is neither here nor in publicMethods is refused to everyone, except Enroll, whose caller has
// no role yet.
var methodRoles = map[string][]policy.Role{
	pb.MayflyService_GetStatus_FullMethodName: {
		policy.RoleOperator, policy.RoleControlPlane, policy.RoleApprover, policy.RoleAgent, policy.RoleGuard,
	},

	pb.MayflyService_StartSession_FullMethodName:  {policy.RoleOperator, policy.RoleControlPlane},
	pb.MayflyService_ListSessions_FullMethodName:  {policy.RoleOperator, policy.RoleControlPlane},
	pb.MayflyService_EndSession_FullMethodName:    {policy.RoleOperator, policy.RoleControlPlane},
	pb.MayflyService_VerifyWebhook_FullMethodName: {policy.RoleOperator, policy.RoleControlPlane},

	pb.MayflyService_ListDestinations_FullMethodName: {policy.RoleAgent},
	pb.MayflyService_Issue_FullMethodName:            {policy.RoleAgent},
	pb.MayflyService_WatchSession_FullMethodName:     {policy.RoleAgent},

	pb.MayflyService_GetSession_FullMethodName:      {policy.RoleOperator},
	pb.MayflyService_ListRoutes_FullMethodName:      {policy.RoleOperator},
	pb.MayflyService_CountRecords_FullMethodName:    {policy.RoleOperator},
	pb.MayflyService_GetTrust_FullMethodName:        {policy.RoleOperator},
	pb.MayflyService_ApplyPolicy_FullMethodName:     {policy.RoleOperator},
	pb.MayflyService_ListRecords_FullMethodName:     {policy.RoleOperator},
	pb.MayflyService_Explain_FullMethodName:         {policy.RoleOperator},
	pb.MayflyService_GetCheckpoint_FullMethodName:   {policy.RoleOperator},
	pb.MayflyService_ExportLedger_FullMethodName:    {policy.RoleOperator},
	pb.MayflyService_PruneLedger_FullMethodName:     {policy.RoleOperator},
	pb.MayflyService_Rotate_FullMethodName:          {policy.RoleOperator},
	pb.MayflyService_ListAuthorities_FullMethodName: {policy.RoleOperator},
	pb.MayflyService_Revoke_FullMethodName:          {policy.RoleOperator},
	pb.MayflyService_AddGuard_FullMethodName:        {policy.RoleOperator},
	pb.MayflyService_ListGuards_FullMethodName:      {policy.RoleOperator},
	pb.MayflyService_RemoveGuard_FullMethodName:     {policy.RoleOperator},

	pb.MayflyService_ListApprovals_FullMethodName: {policy.RoleApprover, policy.RoleOperator},
	pb.MayflyService_Approve_FullMethodName:       {policy.RoleApprover},
	pb.MayflyService_Deny_FullMethodName:          {policy.RoleApprover},

	pb.MayflyService_Follow_FullMethodName:               {policy.RoleGuard},
	pb.MayflyService_Acknowledge_FullMethodName:          {policy.RoleGuard},
	pb.MayflyService_IssueHostCertificate_FullMethodName: {policy.RoleGuard},
	pb.MayflyService_StartCommand_FullMethodName:         {policy.RoleGuard},
	pb.MayflyService_EndCommand_FullMethodName:           {policy.RoleGuard},
}

// publicMethods are gRPC's standard services, which need no authentication. They reveal only the published schema and
// whether the CA is up. They return gRPC's own errors, without Mayfly's reasons.
var publicMethods = map[string]bool{
	healthpb.Health_Check_FullMethodName:                                   true,
	healthpb.Health_Watch_FullMethodName:                                   true,
	reflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName:      true,
	reflectionalphapb.ServerReflection_ServerReflectionInfo_FullMethodName: true,
}
