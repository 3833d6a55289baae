package api

import (
	"cmp"
	"strconv"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const (
	defaultPage = 100
	maxPage     = 1000
)

// count converts a port, a version or a generation.
func count(n int) int32 { return int32(n) } //nolint:gosec // They are far below 2^31.

func timestamp(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}

func instant(t *timestamppb.Timestamp) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.AsTime()
}

func session(s *engine.Session, now time.Time) *pb.Session {
	if s == nil {
		return nil
	}
	return &pb.Session{
		Id: s.ID, Agent: s.Agent, State: s.State(now), Anchors: s.Anchors, StartedBy: s.StartedBy, Environment: s.Environment, PlatformSession: s.PlatformSession,
		StartedAt: timestamp(s.StartedAt), ExpiresAt: timestamp(s.ExpiresAt), EndedAt: timestamp(s.EndedAt),
	}
}

func destination(d *policy.Destination) *pb.Destination {
	return &pb.Destination{Name: d.Name, Kind: string(d.Kind), Hosts: d.Hosts, Port: count(d.Port), Protocol: d.Protocol, Direct: d.Direct, Audience: d.Audience}
}

func record(r *ledger.Record) *pb.Record {
	return &pb.Record{
		Seq: r.Seq, Time: timestamp(r.Time), Event: string(r.Event), Outcome: string(r.Outcome), Caller: r.Caller, PolicyVersion: count(r.PolicyVersion),
		Agent: r.Agent, Session: r.Session, Destination: r.Destination, Rule: r.Rule, Reason: string(r.Reason),
		Kind: string(r.Kind), Serial: r.Serial, Login: r.Login, Key: r.Key, Generation: count(r.Generation),
		ExpiresAt: timestamp(r.ExpiresAt), Details: r.Details, From: r.From,
	}
}

func values(list policy.Values) (converted []*pb.Value) {
	for _, v := range list {
		converted = append(converted, &pb.Value{Name: v.Name, Value: v.Text, Bound: v.Bound})
	}
	return converted
}

func uses(list []policy.TrailEntry) (converted []*pb.Use) {
	for _, u := range list {
		converted = append(converted, &pb.Use{Destination: u.Destination, Rule: u.Rule, Count: int64(u.Count), LastIssuedAt: timestamp(u.Last), ValidUntil: timestamp(u.Until)})
	}
	return converted
}

// A page is a stretch of a list that runs from new to old.
type page struct {
	before int64
	size   int

	entries, bytes int // so far
}

// add counts an entry. If that fills the page, it returns the token of the next.
func (p *page) add(bytes int, seq int64) string {
	p.entries++
	p.bytes += bytes
	if p.entries < p.size && p.bytes < engine.PageBytes {
		return ""
	}
	return strconv.FormatInt(seq, 10)
}

func pageOf(req interface {
	GetPageToken() string
	GetPageSize() int32
},
) (page, error) {
	before, err := strconv.ParseInt(cmp.Or(req.GetPageToken(), "0"), 10, 64)
	if err != nil || before < 0 || req.GetPageSize() < 0 {
		return page{}, ca.Errorf(ca.BadRequest, "the page token or size is not valid").WithHint("pass next_page_token back unchanged, and a size from 1 to %d", maxPage)
	}
	return page{before: before, size: min(cmp.Or(int(req.GetPageSize()), defaultPage), maxPage)}, nil
}
