package engine_test

import (
	"encoding/json"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

const jwtPolicy = `
destinations:
  crm: {kind: jwt, audience: "https://crm.example", fetched: true, jwks_cache: 20m}
  copied: {kind: jwt, audience: "https://crm.example"}
agents: {bot: {}}
grants: [{name: all, who: [bot], what: [crm, copied], how: {ttl: 1h}}]
`

// claimsOf returns the claims of a token if a key of the JWKS signed it.
func claimsOf(t *testing.T, cred *engine.Credential, jwks string) (claims jwt.Claims, _ error) {
	t.Helper()
	var keys jose.JSONWebKeySet
	Check(t, json.Unmarshal([]byte(jwks), &keys))
	err := Must(jwt.ParseSigned(cred.JWT, []jose.SignatureAlgorithm{jose.ES256}))(t).Claims(&keys, &claims)
	return claims, err
}

func TestAJWTOpensOneDestination(t *testing.T) {
	t.Parallel()
	f := newFixture(t, jwtPolicy)
	bot := f.agent("bot", 0)
	for ttl, life := range map[time.Duration]time.Duration{time.Minute: 90 * time.Second, time.Hour: time.Hour} {
		cred := Must(f.issue(bot, engine.Request{Destination: "crm", TTL: ttl}))(t)
		claims := Must(claimsOf(t, cred, f.trust("crm")))(t)
		Check(t, claims.ValidateWithLeeway(jwt.Expected{
			Subject:     "spiffe://acme.example/agent/bot/session/" + bot.id,
			AnyAudience: jwt.Audience{"https://crm.example"},
			ID:          cred.Serial,
			Time:        f.now(),
		}, 0))
		Equal(t, "its end", claims.Expiry.Time().Sub(f.now()), ttl)
		Equal(t, "its life as a verifier counts it", claims.Expiry.Time().Sub(claims.IssuedAt.Time()), life)
		Equal(t, "records", len(f.records(ledger.RecordFilter{Serial: claims.ID})), 1)
		_, err := claimsOf(t, cred, f.trust("copied"))
		Fails(t, err)

		published := Must(f.Published(t.Context(), path.Base(claims.Issuer)))(t)
		Equal(t, "published", *published, engine.Published{
			Issuer: claims.Issuer, JWKS: f.trust("crm"), Cache: 20 * time.Minute,
		})
		lacks(t, published.Issuer+published.JWKS, "/crm") // What is public does not name the destination.
	}
	for _, a := range Must(f.store.Authorities(t.Context()))(t) {
		_, err := f.Published(t.Context(), a.ID)
		if a.Kind == pki.JWT {
			Check(t, err)
		} else {
			FailsWith(t, err, ca.NotFound)
		}
	}
	_, err := f.Published(t.Context(), "crm")
	FailsWith(t, err, ca.NotFound)
}

func TestAJWTRotationWaitsOutTheCache(t *testing.T) {
	t.Parallel()
	f := newFixture(t, jwtPolicy)
	bot := f.agent("bot", 0)
	cached := f.trust("crm")
	Check(t, f.apply(strings.Replace(jwtPolicy, "20m", "1m", 1))) // The copy just fetched is cached for 20m.
	Check(t, f.rotate(rotation.ForClients, "crm", rotation.Auto))
	f.expectAfter(20*time.Minute, rotation.ForClients, "crm", "active staged")
	FailsWith(t, f.rotate(rotation.ForClients, "crm", rotation.Activate), ca.Waiting, "cached")
	old := Must(f.issue(bot, engine.Request{Destination: "crm"}))(t)
	Must(claimsOf(t, old, cached))(t)

	cached = f.trust("crm")
	f.expectAfter(2*time.Second, rotation.ForClients, "crm", "retiring active")
	Must(claimsOf(t, Must(f.issue(bot, engine.Request{Destination: "crm"}))(t), cached))(t)
	f.expectAfter(59*time.Minute, rotation.ForClients, "crm", "retiring active")
	Must(claimsOf(t, old, f.trust("crm")))(t)
	f.expectAfter(time.Minute+time.Second, rotation.ForClients, "crm", "retired active")
	_, err := claimsOf(t, old, f.trust("crm"))
	Fails(t, err)

	// Where a verifier may hold a copy, the CA waits for the cache and for an operator to activate.
	Check(t, f.rotate(rotation.ForClients, "copied", rotation.Auto))
	FailsWith(t, f.rotate(rotation.ForClients, "copied", rotation.Activate), ca.Waiting, "cached")
	f.expectAfter(time.Hour, rotation.ForClients, "copied", "active staged")
	Check(t, f.rotate(rotation.ForClients, "copied", rotation.Activate))
}
