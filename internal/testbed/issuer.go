package testbed

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
)

// An Issuer stands in for an OIDC issuer, on HTTPS.
type Issuer struct {
	URL, CACert string
	Key         jose.JSONWebKey        // Key signs the tokens.
	JWKS        atomic.Pointer[string] // JWKS is the key set that is served. Nil makes the request fail.
	Fetches     atomic.Int64           // Fetches counts the requests for the key set.
}

// Claims are the claims of a JWT.
type Claims = map[string]any

// StartIssuer starts an issuer with an RSA key, as Kubernetes, GitHub and Cloudflare have.
func StartIssuer(t TB) *Issuer {
	t.Helper()
	i := &Issuer{}
	i.NewKey(t)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/.well-known/openid-configuration" {
			//nolint:gosec // JSON, in a test.
			fmt.Fprintf(w, `{"issuer": "https://%s", "jwks_uri": "https://%[1]s/keys"}`, r.Host)
			return
		}
		i.Fetches.Add(1)
		if jwks := i.JWKS.Load(); jwks != nil {
			fmt.Fprint(w, *jwks)
		} else {
			http.Error(w, `{"keys": []}`, http.StatusInternalServerError)
		}
	}))
	t.Cleanup(server.Close)
	i.URL, i.CACert = server.URL, Write(t, Dir(t), "issuer.pem", pemkey.Certificates(server.Certificate().Raw))
	return i
}

// NewKey replaces the signing key, and publishes only the new key.
func (i *Issuer) NewKey(t TB) {
	t.Helper()
	i.Key = jose.JSONWebKey{
		Key: Must(rsa.GenerateKey(rand.Reader, 2048))(t), KeyID: rand.Text(), Algorithm: "RS256", Use: "sig",
	}
	i.JWKS.Store(new(fmt.Sprintf(`{"keys": [{"kty": "new"}, %s]}`, Must(json.Marshal(i.Key.Public()))(t))))
}

// Token returns a token for the audience "mayfly" that lasts ten minutes, unless claims say otherwise.
func (i *Issuer) Token(t TB, claims Claims) string {
	t.Helper()
	return SignJWT(t, jose.SigningKey{Algorithm: jose.RS256, Key: i.Key}, nil, Claims{
		"iss": i.URL, "aud": "mayfly", "exp": time.Now().Unix() + 600,
	}, claims)
}

// SignJWT signs the claims after applying the changes to them. A nil value removes a claim.
func SignJWT(t TB, key jose.SigningKey, options *jose.SignerOptions, claims, changes Claims) string {
	t.Helper()
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, v any) bool { return v == nil })
	return Must(jwt.Signed(Must(jose.NewSigner(key, options))(t)).Claims(claims).Serialize())(t)
}
