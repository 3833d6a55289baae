package engine

import (
	"context"
	"time"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/plumbing/syncmap"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

// A SessionState is all that a broker must know of its session.
type SessionState struct {
	Session      *Session
	Destinations []Access
	Revoked      []string // entries for a [protocol.SerialSet]
	Policy       int      // the version in force
}

// Watch streams its session's state to an agent's broker, each time with the ledger's position.
// The state is nil in a heartbeat. Watch returns only with an error; see [CA.serveStream].
func (c *CA) Watch(ctx context.Context, caller *Caller, send func(s *SessionState, position string) error) error {
	if err := c.requireRole(ctx, caller, "Watch", policy.RoleAgent); err != nil {
		return err
	}
	id := caller.Session.ID
	defer c.watches.wake(id) // This also deletes the session's channel.
	var lastMinute time.Time
	update := func(caller *Caller, heartbeatDue bool) (err error) {
		var state *SessionState
		// Time windows open on the minute, and may bring another grant.
		minute := caller.now.Truncate(time.Minute)
		if !heartbeatDue || !minute.Equal(lastMinute) {
			lastMinute = minute
			if state, err = c.sessionState(ctx, caller); err != nil {
				return err
			}
		}
		position, err := c.position(ctx, caller.snapshot)
		if err != nil {
			return err
		}
		return send(state, position)
	}
	nextChange := func() <-chan struct{} { return c.watches.next(id) }
	return c.serveStream(ctx, caller, stream{heartbeat: protocol.WatchBeat, nextChange: nextChange, update: update})
}

func (c *CA) sessionState(ctx context.Context, caller *Caller) (*SessionState, error) {
	revoked, err := c.store.RevokedOf(ctx, caller.Session)
	if err != nil {
		return nil, storeError(err)
	}
	return &SessionState{
		Session: caller.Session, Destinations: destinationsOf(caller),
		Revoked: revoked, Policy: caller.snapshot.PolicyVersion,
	}, nil
}

// watches holds a channel for each session that is watched.
// Sessions end all the time, so the end of one must not wake all the others.
type watches struct {
	bySession syncmap.Map[string, chan struct{}]
}

func (w *watches) next(session string) <-chan struct{} {
	woken, _ := w.bySession.LoadOrStore(session, make(chan struct{}))
	return woken
}

func (w *watches) wake(session string) {
	if woken, ok := w.bySession.LoadAndDelete(session); ok {
		close(woken)
	}
}

func (w *watches) wakeAll() {
	for session := range w.bySession.All {
		w.wake(session)
	}
}

// wakeAffectedSessions wakes the sessions that the records between two heads are about.
// It wakes every session if those records could affect any.
func (c *CA) wakeAffectedSessions(ctx context.Context, from, to *Head) {
	const limit = 1000
	filter := ledger.RecordFilter{Outcome: ledger.Changed, After: from.Seq, Before: to.Seq + 1, Limit: limit}
	records, err := c.store.Records(ctx, filter)
	all := err != nil || len(records) == limit ||
		from.PolicyVersion != to.PolicyVersion ||
		from.RootVersion != to.RootVersion ||
		from.ResetVersion != to.ResetVersion
	for _, r := range records {
		if r.Session != "" {
			c.watches.wake(r.Session)
		} else if r.Event == ledger.EventLift || r.Event == ledger.EventRestoreNotice {
			all = true
		}
	}
	if all {
		c.watches.wakeAll()
	}
}
