package engine

import (
	"context"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
)

// JWTPath starts the path of the issuer URL, the iss claim, of each jwt destination.
const JWTPath = "/jwt/"

// jwtIssuer returns an issuer URL. It has the authority's random id and not the destination's name, so
// that nobody can learn from the public paths which destinations there are.
func (c *CA) jwtIssuer(a *loadedAuthority) string { return c.url + JWTPath + a.ID }

// Published is what anyone may fetch of a jwt destination.
type Published struct {
	Issuer, JWKS string
	Cache        time.Duration // how long it may be kept
}

// Published returns the keys of the issuer whose path ends in id.
func (c *CA) Published(ctx context.Context, id string) (*Published, error) {
	snap, err := c.catchUp(ctx)
	if err != nil {
		return nil, err
	}
	for _, a := range snap.authorities {
		d := snap.policy.Destinations[a.Destination]
		if a.ID == id && a.Kind.Traits().PublishedRoots && d != nil {
			return &Published{c.jwtIssuer(a), a.trustFile(), d.JWKSCache}, nil
		}
	}
	return nil, ca.Errorf(ca.NotFound, "there is no such issuer").
		WithHint("`mayfly trust DESTINATION` shows a destination's")
}

// keepJWKSCacheTimes stores how long verifiers may still cache a JWKS that was served under the old policy,
// so that lowering jwks_cache cannot hurry a rotation.
func (t *txn) keepJWKSCacheTimes(snap *snapshot, p *policy.Policy) error {
	for name, was := range snap.policy.Destinations {
		if d := p.Destinations[name]; d == nil || d.JWKSCache >= was.JWKSCache {
			continue
		}
		a, err := t.Authority(t.ctx, snap.clientAuthority(name).ID)
		if err != nil {
			return err
		}
		a.In(rotation.Active).KnownAt = a.CachedUntil(was.JWKSCache, t.now)
		if err := t.putAuthority(a); err != nil {
			return err
		}
	}
	return nil
}
