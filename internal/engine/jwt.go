package engine

import (
	"context"
	"crypto"
	"encoding/base64"
	"encoding/json"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/cryptosigner"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
)

// JWTPath starts the path of each jwt destination's issuer.
const JWTPath = "/jwt/"

// jwtClaims make a JWT-SVID.
type jwtClaims struct {
	Issuer    string `json:"iss"`
	Subject   string `json:"sub"`
	Audience  string `json:"aud"`
	IssuedAt  int64  `json:"iat"`
	NotBefore int64  `json:"nbf"`
	Expiry    int64  `json:"exp"`
	ID        string `json:"jti"`
	Agent     string `json:"agent"`
	Session   string `json:"session"`

	Params map[string]any `json:"params,omitempty"`
}

// signJWT makes the token that p permits.
func (c *CA) signJWT(ctx context.Context, p *permit) (_ *Credential, err error) {
	cred := p.credential()
	// Verifiers count a token's life from iat, and many take no more than an hour.
	start := max(p.At.Add(-backdate).Unix(), p.expiresAt.Add(-policy.MaxTTL).Unix())
	params := make(map[string]any, len(p.Values))
	for _, v := range p.Values {
		params[v.Name] = v.Typed
	}
	cred.claims, err = json.Marshal(jwtClaims{
		Issuer: c.jwtIssuer(p.authority), Subject: c.spiffeID(p.session).String(), Audience: p.destination.Audience,
		IssuedAt: start, NotBefore: start, Expiry: p.expiresAt.Unix(), ID: cred.Serial, Agent: p.Session.Agent, Session: p.Session.ID, Params: params,
	})
	if err != nil {
		return nil, err
	}
	cred.JWT, err = c.signClaims(ctx, p.root, cred.claims)
	return cred, err
}

func (c *CA) signClaims(ctx context.Context, r *loadedRoot, claims []byte) (string, error) {
	key, err := c.signer(ctx, r)
	if err != nil {
		return "", err
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: cryptosigner.Opaque(key)}, new(jose.SignerOptions).WithType("JWT").WithHeader("kid", r.keyID))
	if err != nil {
		return "", err
	}
	signed, err := signer.Sign(claims)
	if err != nil {
		return "", err
	}
	return signed.CompactSerialize()
}

// jwtIssuer holds the authority's random id and not the destination's name, so
// that nobody can learn from the public paths which destinations there are.
func (c *CA) jwtIssuer(a *loadedAuthority) string { return c.url + JWTPath + a.ID }

// asJWK gives r its key id and its part of a JWKS.
func (r *loadedRoot) asJWK() error {
	jwk := jose.JSONWebKey{Key: r.key.Public, Algorithm: string(jose.ES256), Use: "sig"}
	thumbprint, err := jwk.Thumbprint(crypto.SHA256)
	if err != nil {
		return err
	}
	jwk.KeyID = base64.RawURLEncoding.EncodeToString(thumbprint)
	text, err := jwk.MarshalJSON()
	r.keyID, r.text = jwk.KeyID, string(text)
	return err
}

func (a *loadedAuthority) jwks() string {
	var keys []string
	for _, r := range a.trusted {
		keys = append(keys, r.text)
	}
	return `{"keys":[` + strings.Join(keys, ",") + "]}\n"
}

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
		if d := v.policy.Destinations[a.Destination]; a.ID == id && a.Kind == pki.JWT && d != nil {
			return &Published{c.jwtIssuer(a), a.jwks(), d.JWKSCache}, nil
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
