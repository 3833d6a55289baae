package engine

import "context"

// Maintain runs one round of maintenance, as Run does every few seconds.
func (c *CA) Maintain(ctx context.Context) *Health { return c.maintain(ctx, false) }

// Advance takes the rotation steps that are due, as Run does several times a second.
func (c *CA) Advance(ctx context.Context) error { return c.advance(ctx) }

// Sweep asks the platform about an environment's sessions once, as Run does every few minutes.
func (c *CA) Sweep(ctx context.Context, environment string) error { return c.sweep(ctx, environment) }

// CachedKeys returns how many enrolled keys the CA has in memory.
func (c *CA) CachedKeys() int {
	callers := c.snapshot.Load().callers
	callers.mu.RLock()
	defer callers.mu.RUnlock()
	return len(callers.byKey)
}
