package engine

import (
	"context"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

// A stream keeps a guard or a broker up to date.
type stream struct {
	heartbeat time.Duration
	// nextChange returns a channel that is closed when the receiver's state may have changed.
	nextChange func() <-chan struct{}
	// update sends what the receiver lacks. It gets the caller as just authenticated again.
	update func(caller *Caller, heartbeatDue bool) error
}

// serveStream calls s.update at once, after each change and at each heartbeat. It returns when the caller loses
// its rights, when the CA can no longer tell what is current, or when the CA stops.
func (c *CA) serveStream(ctx context.Context, first *Caller, s stream) error {
	proof := Proof{Key: first.Key, From: first.from}
	heartbeat := time.NewTicker(s.heartbeat)
	defer heartbeat.Stop()
	heartbeatDue := false
	for {
		changed := s.nextChange()
		caller, err := c.authenticate(ctx, proof)
		if err != nil {
			return err
		}
		if caller.Role != first.Role {
			return errConflict
		}
		if err := s.update(caller, heartbeatDue); err != nil {
			return err
		}
		var sessionExpired <-chan time.Time
		if caller.Session != nil {
			sessionExpired = time.After(caller.Session.ExpiresAt.Sub(caller.now))
		}
		select {
		case <-changed:
			heartbeatDue = false
		case <-heartbeat.C:
			heartbeatDue = true
		case <-sessionExpired:
		case <-c.stopped:
			return ca.Errorf(ca.Unreachable, "the CA is stopping").WithHint("connect again")
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
