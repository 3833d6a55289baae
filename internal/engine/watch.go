package engine

import (
	"context"
	"sync"
	"time"

	"github.com/mayfly-ca/mayfly/ca/policy"

	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

// A SessionState is all that a broker must know of its session.
type SessionState struct {
	Session      *Session
	Destinations []Access
	Revoked      []string // entries for a [SerialSet]
	Policy       int      // its version
}

// Watch sends an agent its standing: at once, whenever that may have changed,
// and as nil at each beat in between, each time with the ledger's position. It returns when the session is over, when
// the CA can no longer tell what is current, or when the CA stops.
func (c *CA) Watch(ctx context.Context, caller *Caller, send func(s *SessionState, position string) error) error {
	if err := c.requireRole(ctx, caller, "Watch", policy.RoleAgent); err != nil {
		return err
	}
	s, proof := caller.Session, Proof{Key: caller.Key, From: caller.from}
	defer c.watches.wake(s.ID) // Which also forgets it.
	for sent := (time.Time{}); ; {
		woken := c.watches.next(s.ID) // Before looking, so that no change falls in between.
		caller, err := c.authenticate(ctx, proof)
		if err != nil {
			return err
		}
		var standing *SessionState
		// Time windows open on the minute, and may bring another grant.
		if minute := caller.now.Truncate(time.Minute); !minute.Equal(sent) {
			standing, sent = &SessionState{Session: caller.Session, Destinations: destinationsOf(caller), Policy: caller.snapshot.PolicyVersion}, minute
			if standing.Revoked, err = c.store.RevokedOf(ctx, s); err != nil {
				return storeError(err)
			}
		}
		position, err := c.position(ctx, caller.snapshot)
		if err != nil {
			return err
		}
		if err := send(standing, position); err != nil {
			return err
		}
		select {
		case <-woken:
			sent = time.Time{}
		case <-time.After(min(protocol.WatchBeat, s.ExpiresAt.Sub(caller.now))):
		case <-c.stopped:
			return errStopping()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// watches holds a channel for each session that is watched. Sessions end all
// the time, so the end of one must not have all the others look again.
type watches struct{ bySession sync.Map }

func (w *watches) next(session string) <-chan struct{} {
	woken, _ := w.bySession.LoadOrStore(session, make(chan struct{}))
	return woken.(chan struct{}) //nolint:forcetypeassert // Nothing else is stored there.
}

func (w *watches) wake(session any) {
	if woken, ok := w.bySession.LoadAndDelete(session); ok {
		close(woken.(chan struct{})) //nolint:forcetypeassert // Likewise.
	}
}

func (w *watches) wakeAll() {
	for session := range w.bySession.Range {
		w.wake(session)
	}
}

// wakeConcerned wakes the sessions that the records between two heads are about, or all if those may concern any.
func (c *CA) wakeConcerned(ctx context.Context, from, to *Head) {
	if from.Versions == to.Versions {
		return
	}
	const most = 1000
	records, err := c.store.Records(ctx, ledger.RecordFilter{Outcome: ledger.Changed, After: from.Seq, Before: to.Seq + 1, Limit: most})
	all := err != nil || len(records) == most || from.PolicyVersion != to.PolicyVersion || from.RootVersion != to.RootVersion || from.ResetVersion != to.ResetVersion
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
