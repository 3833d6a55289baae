package store

import (
	"fmt"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// inTransaction runs f in a store that [storeWithSessions] made, and commits.
func inTransaction(t *testing.T, f func(tx engine.Tx, now time.Time)) *Store {
	t.Helper()
	now := time.Unix(1e9, 0).UTC()
	s := storeWithSessions(t, now)
	Check(t, s.Update(t.Context(), func(tx engine.Tx) error {
		f(tx, now)
		return nil
	}))
	return s
}

func TestACommandIsTakenOnceAndOnlyAtItsDestination(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	inTransaction(t, func(tx engine.Tx, now time.Time) {
		command := engine.Command{ID: 5, Serial: "7", Destination: "db", Agent: "a", Session: "session-a", Until: now}
		Check(t, tx.PutCommand(ctx, &command))
		Equal(t, "the command at another destination", Must(tx.TakeCommand(ctx, "web", 5))(t), nil)
		Equal(t, "the command", *Must(tx.TakeCommand(ctx, "db", 5))(t), command)
		Equal(t, "the command, taken again", Must(tx.TakeCommand(ctx, "db", 5))(t), nil)
	})
}

func TestAnAnnouncedApprovalIsNotListedAgain(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	inTransaction(t, func(tx engine.Tx, _ time.Time) {
		unannounced := engine.ApprovalFilter{Unannounced: true, Limit: -1}
		Check(t, tx.PutApproval(ctx, &engine.Approval{Seq: 1, ID: "approval"}))
		Equal(t, "the approvals before", len(Must(tx.Approvals(ctx, unannounced))(t)), 1)
		Check(t, tx.MarkAnnounced(ctx, "approval"))
		Equal(t, "the approvals after", len(Must(tx.Approvals(ctx, unannounced))(t)), 0)
	})
}

func TestTheLastExpiryOnlyRises(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	key := pki.Key{Name: "root", Version: 1, Public: Must(pemkey.GenerateEd25519())(t).Public()}
	inTransaction(t, func(tx engine.Tx, now time.Time) {
		Check(t, tx.PutAuthority(ctx, &rotation.Authority{
			ID: "root", Purpose: rotation.ForClients, Destination: "db",
			Generations: []rotation.Generation{{Number: 1, State: rotation.Active, Key: key}},
		}))
		Check(t, tx.RaiseLastExpiry(ctx, "root", 1, now.Add(time.Hour)))
		Check(t, tx.RaiseLastExpiry(ctx, "root", 1, now))
		Equal(t, "the last expiry", Must(tx.LastExpiry(ctx, "db"))(t), now.Add(time.Hour))
	})
}

func TestASpareKeyIsTakenOnce(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	key := pki.Key{Name: "spare", Version: 1, Public: Must(pemkey.GenerateEd25519())(t).Public()}
	s := inTransaction(t, func(tx engine.Tx, _ time.Time) { Check(t, tx.PutSpareKey(ctx, "label", key)) })
	Equal(t, "the spare key", Must(s.SpareKey(ctx, "label"))(t).Name, key.Name)
	Check(t, s.Update(ctx, func(tx engine.Tx) error {
		Equal(t, "the first taking succeeds", Must(tx.TakeSpareKey(ctx, key.Name))(t), true)
		Equal(t, "the second taking succeeds", Must(tx.TakeSpareKey(ctx, key.Name))(t), false)
		return nil
	}))
}

func TestEndingAnAgentsSessionsLeavesTheOthers(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	s := inTransaction(t, func(tx engine.Tx, now time.Time) {
		Check(t, tx.PutOrigin(ctx, "run", "session-a", now))
		Check(t, tx.PutSerialRange(ctx, engine.SerialRange{Pattern: "1??", Agent: "a", Destination: "db", Until: now}))
		Equal(t, "the sessions ended", Must(tx.EndSessions(ctx, "a", now, now))(t), 1)
		Must(tx.RevokeCertificates(ctx, engine.Target{By: engine.ByAgent, Name: "a"}, 1, now))(t)

		session, _, err := tx.Origin(ctx, "run")
		Check(t, err)
		Equal(t, "the session of the origin", session, "session-a")
	})
	Equal(t, "the agents with sessions", fmt.Sprint(Must(s.AgentsWithSessions(ctx))(t)), "[b]")
	for id, want := range map[string]string{"session-a": "[1??]", "session-b": "[]"} {
		revoked := Must(s.RevokedOf(ctx, Must(s.Session(ctx, id))(t)))(t)
		Equal(t, "the revoked serials of "+id, fmt.Sprint(revoked), want)
	}
}

func TestAnAttemptsOutcomeIsKept(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	inTransaction(t, func(tx engine.Tx, now time.Time) {
		Check(t, tx.PutResult(ctx, "call", []byte("result"), now))
		Equal(t, "the result", string(Must(tx.Result(ctx, "call"))(t)), "result")

		record := &engine.IdempotencyRecord{}
		record.ExpiresAt = now.Add(time.Minute)
		Check(t, tx.PutIdempotencyRecord(ctx, "issue", record))
		Equal(t, "the record's expiry", Must(tx.IdempotencyRecord(ctx, "issue", now))(t).ExpiresAt, record.ExpiresAt)
		Equal(t, "the expired record", Must(tx.IdempotencyRecord(ctx, "issue", record.ExpiresAt))(t), nil)
	})
}

func TestAPinnedParameterKeepsItsFirstValue(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	inTransaction(t, func(tx engine.Tx, _ time.Time) {
		Check(t, tx.PinParam(ctx, 1, "branch", "first"))
		Check(t, tx.PinParam(ctx, 1, "branch", "second"))
		Equal(t, "the pinned value", Must(tx.Trail(ctx, 1))(t).Pins["branch"], "first")
	})
}

func TestARemovedReplicaIsNotListed(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	inTransaction(t, func(tx engine.Tx, _ time.Time) {
		Check(t, tx.PutReplica(ctx, engine.Replica{ID: "replica"}))
		Equal(t, "the replicas before", len(Must(tx.Replicas(ctx))(t)), 1)
		Check(t, tx.RemoveReplica(ctx, "replica"))
		Equal(t, "the replicas after", len(Must(tx.Replicas(ctx))(t)), 0)
	})
}
