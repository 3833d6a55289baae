package authn_test

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/protocol/bearer"
	"github.com/mayfly-ca/mayfly/internal/server/authn"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func verifier(t TB, cfg authn.IssuerConfig) *authn.Verifier {
	cfg.Name, cfg.Audience, cfg.MaxLifetime = "ci", "mayfly", 24*time.Hour
	return &authn.Verifier{
		Audiences: []string{"here"},
		Issuers:   []*authn.Issuer{Must(authn.NewIssuer(t.Context(), cfg))(t)},
	}
}

func TestTheKeyCache(t *testing.T) {
	issuer, now := StartIssuer(t), time.Now()
	v := verifier(t, authn.IssuerConfig{URL: issuer.URL, CACert: issuer.CACert})
	lasting := Claims{"exp": now.Add(20 * time.Hour).Unix()}
	after := func(d time.Duration, token string, want ca.Reason, fetches int64) {
		t.Helper()
		now = now.Add(d)
		for range 20 {
			_, err := v.Verify(t.Context(), token, now)
			Equal(t, "reason", ca.ReasonOf(err), want)
		}
		Equal(t, "fetches", issuer.Fetches.Swap(0), fetches)
	}
	first := issuer.Token(t, lasting)
	after(0, first, "", 1)
	after(4*time.Minute, first, "", 0)

	// A withdrawn key stops working once the cache is old.
	issuer.NewKey(t)
	after(time.Minute, first, ca.BearerInvalid, 1)
	after(0, issuer.Token(t, lasting), "", 0)

	// An unknown key is looked for, but not each time.
	issuer.NewKey(t)
	third := issuer.Token(t, lasting)
	after(time.Second, third, ca.BearerInvalid, 0)
	after(9*time.Second, third, "", 1)

	// A reply that is an error, or no JWKS, or too large, keeps the last good keys for an hour.
	good := issuer.JWKS.Load()
	for _, bad := range []*string{
		nil,
		new(`{"error": "busy"}`),
		new(*good + strings.Repeat(" ", 256<<10)),
		new(`{"keys": [` + strings.Repeat("{},", 100) + "{}]}"),
	} {
		issuer.JWKS.Store(bad)
		after(10*time.Minute, third, "", 1)
		FailsWith(t, v.Issuers[0].Warning(), ca.IssuerUnavailable)
	}
	after(21*time.Minute, third, ca.IssuerUnavailable, 1)
	issuer.JWKS.Store(good)
	after(10*time.Second, third, "", 1)
	Check(t, v.Issuers[0].Warning())
}

func TestWhereKeysComeFrom(t *testing.T) {
	issuer := StartIssuer(t)
	for want, cfg := range map[ca.Reason][]authn.IssuerConfig{
		"": {
			{URL: "https://team.example", JWKSURL: issuer.URL + "/keys", CACert: issuer.CACert},
			{URL: "https://cluster.example", JWKSFile: Write(t, Dir(t), "jwks", "\ufeff"+*issuer.JWKS.Load()+"\r\n")},
		},
		ca.IssuerUnavailable: {
			{URL: issuer.URL}, // Its certificate is not trusted.
			{URL: issuer.URL + "/", CACert: issuer.CACert}, // Its document is another issuer's.
		},
	} {
		for _, cfg := range cfg {
			_, err := verifier(t, cfg).Verify(t.Context(), issuer.Token(t, Claims{"iss": cfg.URL}), time.Now())
			Equal(t, cfg.URL, ca.ReasonOf(err), want)
		}
	}
}

func TestATokenOfTheLongestLifetimePassesWhenOurClockIsBehind(t *testing.T) {
	issuer, issued := StartIssuer(t), time.Now().Truncate(time.Second)
	v := verifier(t, authn.IssuerConfig{URL: issuer.URL, CACert: issuer.CACert})
	token := issuer.Token(t, Claims{"iat": issued.Unix(), "exp": issued.Add(24 * time.Hour).Unix()})
	for _, behind := range []time.Duration{0, 2 * time.Second, 30 * time.Second} {
		Must(v.Verify(t.Context(), token, issued.Add(-behind)))(t)
	}
	longer := issuer.Token(t, Claims{"exp": issued.Add(24*time.Hour + 31*time.Second).Unix()})
	_, err := v.Verify(t.Context(), longer, issued)
	FailsWith(t, err, ca.BearerInvalid, "lasts longer than", "max_lifetime")
}

func TestAJWKSWithNoUsableKeyIsReported(t *testing.T) {
	issuer, now := StartIssuer(t), time.Now()
	v := verifier(t, authn.IssuerConfig{URL: issuer.URL, CACert: issuer.CACert})
	token, good := issuer.Token(t, Claims{"exp": now.Add(20 * time.Hour).Unix()}), *issuer.JWKS.Load()
	verifyWith := func(jwks string) error {
		issuer.JWKS.Store(&jwks)
		now = now.Add(6 * time.Minute)
		_, err := v.Verify(t.Context(), token, now)
		return err
	}
	setOf := func(key any) string {
		return `{"keys": [` + string(Must(json.Marshal(jose.JSONWebKey{Key: key}))(t)) + `]}`
	}
	for _, c := range []struct{ jwks, cause string }{
		{`{"keys": []}`, "it is empty"},
		{`{"keys": [{"kty": "new"}]}`, "key 1 is malformed or of an unknown type"},
		{strings.Replace(good, `"sig"`, `"enc"`, 1), "key 2 is not for signatures"},
		{strings.Replace(good, `"RS256"`, `"RSA-OAEP"`, 1), `key 2 is for the algorithm "RSA-OAEP"`},
		{setOf(Must(rsa.GenerateKey(rand.Reader, 1024))(t).Public()), "key 1 is RSA of 1024 bits"},
		{setOf(issuer.Key.Key), "key 1 is not a public key"},
	} {
		Check(t, verifyWith(good))
		Check(t, v.Issuers[0].Warning())
		FailsWith(t, verifyWith(c.jwks), ca.IssuerUnavailable, "issuer ci has no usable key", c.cause)
		FailsWith(t, v.Issuers[0].Warning(), ca.IssuerUnavailable, "issuer ci has no usable key", c.cause)
	}
}

func TestAnUnknownIssuerOrAudienceIsNamed(t *testing.T) {
	issuer := StartIssuer(t)
	v := verifier(t, authn.IssuerConfig{URL: issuer.URL, CACert: issuer.CACert})
	for want, claims := range map[string]Claims{
		`iss, "` + issuer.URL + `/", is not`: {"iss": issuer.URL + "/"},
		`iss, "a\n\x1b[2J", is not`:          {"iss": "a\n\x1b[2J"},
		`xxx", is not`:                       {"iss": strings.Repeat("x", 5000)},
		"has no iss":                         {"iss": nil},
		`aud, "api://a, b", does not`:        {"aud": []string{"api://a", "b"}},
	} {
		_, err := v.Verify(t.Context(), issuer.Token(t, claims), time.Now())
		FailsWith(t, err, ca.BearerInvalid, want)
		if size := len(err.Error()); size >= 500 {
			t.Errorf("the error has %d bytes, want fewer than 500: %v", size, err)
		}
	}
}

// Only the seeds were signed, so whatever verifies must prove what one of them does.
func FuzzVerify(f *testing.F) {
	issuer, now := StartIssuer(f), time.Unix(1_800_000_000, 0)
	v := verifier(
		f,
		authn.IssuerConfig{URL: "https://ci.example", JWKSFile: Write(f, Dir(f), "jwks", *issuer.JWKS.Load())},
	)
	key := Must(pemkey.GenerateP256())(f)
	f.Add(Must(bearer.Sign(key, "here", now))(f))
	f.Add(issuer.Token(f, Claims{"iss": "https://ci.example", "sub": "a", "exp": now.Unix() + 60}))
	f.Fuzz(func(t *testing.T, token string) {
		switch proof, err := v.Verify(t.Context(), token, now); {
		case err != nil:
			FailsWith(t, err, ca.BearerInvalid)
		case proof.Token != nil:
			Equal(t, "sub", proof.Token.Claims["sub"], "a")
		default:
			Equal(t, "expiry", proof.ExpiresAt.Sub(now), time.Minute)
		}
	})
}
