package api

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// toInt32 converts a port, a version, a generation or a count.
func toInt32(n int) int32 { return int32(n) } //nolint:gosec // They are far below 2^31.

func timestamp(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}

func timeOf(t *timestamppb.Timestamp) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.AsTime()
}

func sessionToProto(s *engine.Session, now time.Time) *pb.Session {
	if s == nil {
		return nil
	}
	return &pb.Session{
		Id:              s.ID,
		Agent:           s.Agent,
		State:           s.State(now),
		Anchors:         s.Anchors,
		StartedBy:       s.StartedBy,
		Environment:     s.Environment,
		PlatformSession: s.PlatformSession,
		StartedAt:       timestamp(s.StartedAt),
		ExpiresAt:       timestamp(s.ExpiresAt),
		EndedAt:         timestamp(s.EndedAt),
	}
}

func destinationToProto(d *policy.Destination) *pb.Destination {
	return &pb.Destination{
		Name:     d.Name,
		Kind:     string(d.Kind),
		Hosts:    d.Hosts,
		Port:     toInt32(d.Port),
		Protocol: d.Protocol,
		Direct:   d.Direct,
		Audience: d.Audience,
	}
}

func recordToProto(r *ledger.Record) *pb.Record {
	return &pb.Record{
		Seq:           r.Seq,
		Time:          timestamp(r.Time),
		Event:         string(r.Event),
		Outcome:       string(r.Outcome),
		Caller:        r.Caller,
		PolicyVersion: toInt32(r.PolicyVersion),
		Agent:         r.Agent,
		Session:       r.Session,
		Destination:   r.Destination,
		Rule:          r.Rule,
		Reason:        string(r.Reason),
		Kind:          string(r.Kind),
		Serial:        r.Serial,
		Login:         r.Login,
		Key:           r.Key,
		Generation:    toInt32(r.Generation),
		ExpiresAt:     timestamp(r.ExpiresAt),
		Details:       r.Details,
		From:          r.From,
	}
}

func valuesToProto(list policy.Values) (converted []*pb.Value) {
	for _, v := range list {
		converted = append(converted, &pb.Value{Name: v.Name, Value: v.Text, Bound: v.Bound})
	}
	return converted
}

func trailToProto(list []policy.TrailEntry) (converted []*pb.Use) {
	for _, u := range list {
		converted = append(converted, &pb.Use{
			Destination:  u.Destination,
			Rule:         u.Rule,
			Count:        int64(u.Count),
			LastIssuedAt: timestamp(u.Last),
			ValidUntil:   timestamp(u.Until),
		})
	}
	return converted
}
