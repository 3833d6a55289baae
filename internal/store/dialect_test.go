package store

import (
	"fmt"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// These tests run the queries whose text differs between the databases, and expect the same results from both.

// storeWithSessions returns a store in which the agents "a" and "b" each have one live session.
func storeWithSessions(t *testing.T, now time.Time) *Store {
	t.Helper()
	s := open(t, NewStore(t))
	Check(t, s.Update(t.Context(), func(tx engine.Tx) error {
		for i, agent := range []string{"a", "b"} {
			Check(t, tx.PutSession(t.Context(), &engine.Session{
				Seq: int64(i + 1), ID: "session-" + agent, Agent: agent, TokenHash: agent, Key: agent,
				ExpiresAt: now.Add(time.Hour),
			}))
		}
		return nil
	}))
	return s
}

func TestSessionsAndApprovalsAreSelectedByLists(t *testing.T) {
	t.Parallel()
	now, ctx := time.Unix(1e9, 0).UTC(), t.Context()
	s := storeWithSessions(t, now)
	sessions := Must(s.Sessions(ctx, engine.SessionFilter{Agents: []string{"b", "c"}, LiveAt: now, Limit: -1}))(t)
	if len(sessions) != 1 || sessions[0].ID != "session-b" {
		t.Errorf("got the sessions %v, want only session-b", sessions)
	}

	Check(t, s.Update(ctx, func(tx engine.Tx) error {
		for _, a := range []*engine.Approval{
			{Seq: 1, ID: "first", Approvers: []string{"ann", "bob"}, ExpiresAt: now.Add(time.Minute)},
			{Seq: 2, ID: "another's", Approvers: []string{"ann"}, ExpiresAt: now.Add(time.Minute)},
			{Seq: 3, ID: "expired", Approvers: []string{"bob"}, ExpiresAt: now},
			{Seq: 4, ID: "last", Approvers: []string{"cy"}, ExpiresAt: now.Add(time.Minute)},
		} {
			a.Session = "session-a"
			Check(t, tx.PutApproval(ctx, a))
		}
		return nil
	}))
	filter := engine.ApprovalFilter{
		Session: "session-a", Approvers: []string{"bob", "cy"}, LiveAt: now, Unannounced: true,
		Before: 9, Limit: 5, OldestFirst: true,
	}
	var ids []string
	for _, a := range Must(s.Approvals(ctx, filter))(t) {
		ids = append(ids, a.ID)
	}
	Equal(t, "the approvals", fmt.Sprint(ids), "[first last]")
}

func TestATrailEntryKeepsItsLatestExpiry(t *testing.T) {
	t.Parallel()
	now, ctx := time.Unix(1e9, 0).UTC(), t.Context()
	s := storeWithSessions(t, now)
	Check(t, s.Update(ctx, func(tx engine.Tx) error {
		for _, lifetime := range []time.Duration{time.Minute, time.Hour, time.Second} {
			entry := policy.TrailEntry{Destination: "db", Count: 1, Last: now, Until: now.Add(lifetime)}
			Check(t, tx.AddTrailEntry(ctx, 1, entry))
		}
		return nil
	}))
	entry := Must(s.Trail(ctx, 1))(t).Entries[0]
	Equal(t, "the count", entry.Count, 3)
	Equal(t, "the expiry", entry.Until, now.Add(time.Hour))
}

func TestEachScopeRevokesItsSerials(t *testing.T) {
	t.Parallel()
	now := time.Unix(1e9, 0).UTC()
	expiry := now.Add(time.Hour)
	for _, c := range []struct {
		target    engine.Target
		serials   string
		keepUntil time.Time
	}{
		{engine.Target{By: engine.BySerial, Name: "123"}, "123", expiry.Add(skew)},
		// No root has signed anything in this store, so a range is kept for the skew alone.
		{engine.Target{By: engine.BySession, Name: "session-a"}, "12?", now.Add(skew)},
		{engine.Target{By: engine.ByAgent, Name: "a"}, "1??", now.Add(skew)},
		{engine.Target{By: engine.ByDestination, Name: "db"}, "1??", now.Add(skew)},
	} {
		s, ctx := storeWithSessions(t, now), t.Context()
		Check(t, s.Update(ctx, func(tx engine.Tx) error {
			Check(t, tx.Append(ctx, []ledger.Record{{
				Seq: 1, Time: now, Outcome: ledger.Issued, Serial: "123", ExpiresAt: expiry,
				Agent: "a", Session: "session-a", Destination: "db",
			}}, engine.Head{Seq: 1}))
			for pattern, session := range map[string]string{"1??": "", "12?": "session-a"} {
				Check(t, tx.PutSerialRange(ctx, engine.SerialRange{
					Pattern: pattern, Agent: "a", Session: session, Destination: "db", Until: expiry,
				}))
			}
			Must(tx.RevokeCertificates(ctx, c.target, 7, now))(t)
			Equal(t, c.serials+" is revoked", Must(tx.IsRevoked(ctx, []string{"9", c.serials}))(t), true)
			Equal(t, "9 is revoked", Must(tx.IsRevoked(ctx, []string{"9"}))(t), false)
			return nil
		}))

		got := Must(s.Revocations(ctx, "db", engine.Revocation{}, 10))(t)
		want := []engine.Revocation{{Serials: c.serials, Revision: 7, At: now, KeepUntil: c.keepUntil}}
		Equal(t, "the revocations of "+c.target.Name, fmt.Sprint(got), fmt.Sprint(want))
		Equal(t, "the revision", Must(s.Revisions(ctx, 0))(t)["db"], 7)
		valid := Must(s.ValidCertificates(ctx, c.target, 2, now))(t)
		if len(valid) != 1 || valid[0].Certificates != 1 {
			t.Errorf("the valid certificates of %s are %v, want one", c.target.Name, valid)
		}
	}
}
