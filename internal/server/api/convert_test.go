package api

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func TestAZeroTimeIsAnUnsetField(t *testing.T) {
	Equal(t, "the zero time", timestamp(time.Time{}), nil)
	Equal(t, "an unset field", timeOf(nil), time.Time{})
	at := time.Date(2030, 1, 2, 3, 4, 5, 6, time.UTC)
	Equal(t, "a time, there and back", timeOf(timestamp(at)), at)
}

func TestARecordKeepsEveryField(t *testing.T) {
	at := time.Unix(1_800_000_000, 0)
	got := recordToProto(&ledger.Record{
		Seq: 1, Time: at, Event: "issue", Outcome: "refused", Caller: "agent/bot", PolicyVersion: 2, Agent: "bot",
		Session: "s", Destination: "db", Rule: "r", Reason: ca.NotGranted, Kind: "ssh", Serial: "7", Login: "deploy",
		Key: "k", Generation: 3, ExpiresAt: at.Add(time.Minute), Details: map[string]string{"a": "b"}, From: "::1",
	})
	want := &pb.Record{
		Seq: 1, Time: timestamp(at), Event: "issue", Outcome: "refused", Caller: "agent/bot", PolicyVersion: 2,
		Agent: "bot", Session: "s", Destination: "db", Rule: "r", Reason: "NOT_GRANTED", Kind: "ssh", Serial: "7",
		Login: "deploy", Key: "k", Generation: 3, ExpiresAt: timestamp(at.Add(time.Minute)),
		Details: map[string]string{"a": "b"}, From: "::1",
	}
	if !proto.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAnAuthorityListsOnlyTheLatestRetiredGenerations(t *testing.T) {
	r := engine.Rotation{Authority: &rotation.Authority{Generations: []rotation.Generation{
		{Number: 1, State: rotation.Retired},
		{Number: 2, State: rotation.Retired},
		{Number: 3, State: rotation.Active},
	}}}
	for retired, want := range map[int32]string{0: "[3]", 1: "[2 3]", 5: "[1 2 3]"} {
		var numbers []int32
		for _, g := range authorityToProto(r, retired).GetGenerations() {
			numbers = append(numbers, g.GetNumber())
		}
		Equal(t, fmt.Sprintf("the generations with %d retired", retired), fmt.Sprint(numbers), want)
	}
}
