package engine

import (
	"context"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
)

// JWTPath starts the path of each jwt destination's issuer.
const JWTPath = "/jwt/"

// jwtIssuer holds the authority's random id and not the destination's name, so
// that nobody can learn from the public paths which destinations there are.
func (c *CA) jwtIssuer(a *loadedAuthority) string { return c.url + JWTPath + a.ID }

// Published is what anyone may fetch of a jwt destination.
type Published struct {
	Issuer, JWKS string
	Cache        time.Duration // how long it may be kept
}

// Published returns the keys of the issuer whose path ends in id.
func (c *CA) Published(ctx context.Context, id string) (*Published, error) {
	v, err := c.catchUp(ctx)
	if err != nil {
		return nil, err
	}
	for _, a := range v.authorities {
		if d := v.policy.Destinations[a.Destination]; a.ID == id && a.Kind.Traits().PublishedRoots && d != nil {
			return &Published{c.jwtIssuer(a), a.trustFile(), d.JWKSCache}, nil
		}
	}
	return nil, ca.Errorf(ca.NotFound, "there is no such issuer").WithHint("`mayfly trust DESTINATION` shows a destination's")
}

// keepJWKSCacheTimes notes until when a JWKS may be cached that was served under
// the old policy, so that lowering jwks_cache cannot hurry a rotation.
func (t *txn) keepJWKSCacheTimes(v *snapshot, p *policy.Policy) error {
	for name, was := range v.policy.Destinations {
		if d := p.Destinations[name]; d == nil || d.JWKSCache >= was.JWKSCache {
			continue
		}
		a, err := t.Authority(t.ctx, v.clients(name).ID)
		if err != nil {
			return err
		}
		a.In(rotation.Active).KnownAt = a.CachedUntil(was.JWKSCache, t.now)
		if err := t.PutAuthority(t.ctx, a); err != nil {
			return err
		}
	}
	return nil
}
