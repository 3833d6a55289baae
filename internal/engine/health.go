package engine

import (
	"context"

	"github.com/mayfly-ca/mayfly/ca"
)

// Health is what the last round of maintenance found.
type Health struct {
	// Ready means that there is a policy, and that every destination's
	// credentials can be signed and recorded.
	Ready bool
	// Serving means that at least some credentials can be signed and recorded. A load balancer should use this,
	// because X.509 keeps working through an outage of the key holder.
	Serving  bool
	Problems []*ca.Error
}

// Health returns the last findings, which are a few seconds old at most.
func (c *CA) Health() *Health { return c.health.Load() }

// Serving reports whether the CA should be sent requests.
func (c *CA) Serving() bool {
	select {
	case <-c.stopped:
		return false
	default:
		return c.Health().Serving
	}
}

// CheckHealth tests the store and every key now.
func (c *CA) CheckHealth(ctx context.Context) *Health {
	return c.maintain(context.WithoutCancel(ctx), true)
}

// logChanges logs each problem when it starts and when it ends.
func (c *CA) logChanges(before, after *Health) {
	was := map[string]*ca.Error{}
	if before != nil {
		for _, p := range before.Problems {
			was[p.Message] = p
		}
	}
	for _, p := range after.Problems {
		if was[p.Message] == nil {
			log := c.log.With("reason", p.Reason, "hint", p.Hint)
			if cause := p.Unwrap(); cause != nil {
				log = log.With("cause", cause)
			}
			log.Warn(p.Message)
		}
		delete(was, p.Message)
	}
	for _, p := range was {
		c.log.Info("no longer a problem", "problem", p.Message)
	}
}
