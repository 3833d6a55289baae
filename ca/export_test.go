package ca

import "context"

// Upkeep runs one round, as Run does every few seconds.
func (c *CA) Upkeep(ctx context.Context) *Health { return c.upkeep(ctx, false) }

// GrantFor returns the grant that allows the pair, or nil.
func (p *Policy) GrantFor(agent, destination string) *Grant {
	g, _ := p.match(agent, destination)
	return g
}

// Advance takes the steps that are due, as Run does several times a second.
func (c *CA) Advance(ctx context.Context) error { return c.advance(ctx) }

// Sweep confirms an environment's sessions once, as Run does every few minutes.
func (c *CA) Sweep(ctx context.Context, environment string) error { return c.sweep(ctx, environment) }
