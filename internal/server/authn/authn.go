// Package authn verifies bearer tokens: call tokens, which a caller signs with its own key, and identity tokens from
// OIDC issuers. Start at [Verifier.Verify]. The engine then decides which caller the key or the claims belong to.
package authn

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/plumbing/duration"
	"github.com/mayfly-ca/mayfly/internal/protocol/bearer"
)

const (
	maxToken    = 16 << 10
	maxCallLife = 5 * time.Minute
	maxNonce    = 128
	// leeway allows for a signer whose clock is ahead. It does not apply to a token's expiry.
	leeway = 30 * time.Second
)

// algorithms leaves out HMAC and "none", because the CA only ever has a signer's public key.
var algorithms = []jose.SignatureAlgorithm{
	jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512,
}

// A Verifier checks the tokens that are meant for one deployment.
type Verifier struct {
	Audiences []string // the addresses of this deployment, one of which a call token must have as its aud
	Issuers   []*Issuer
}

// Verify returns what a bearer token proves. Its errors never quote the token.
func (v *Verifier) Verify(ctx context.Context, token string, now time.Time) (engine.Proof, error) {
	token = strings.TrimSpace(token)
	if strings.HasPrefix(token, "sk-ant-") {
		return engine.Proof{}, invalid("a platform's key proves nothing here, since sandboxes hold it too",
			"sign a token with the caller's own key, and send that key nowhere but to the platform")
	}
	if len(token) > maxToken {
		return engine.Proof{}, invalid(fmt.Sprintf("the token is larger than %d KiB", maxToken>>10),
			"have it carry fewer claims")
	}
	signed, err := jose.ParseSignedCompact(token, algorithms)
	if _, wrong := errors.AsType[*jose.ErrUnexpectedSignatureAlgorithm](err); wrong {
		return engine.Proof{}, invalid("the token's alg is not accepted",
			"sign with ES, RS or PS at 256, 384 or 512, or with EdDSA")
	}
	var claims jwt.Claims
	if err != nil || json.Unmarshal(signed.UnsafePayloadWithoutVerification(), &claims) != nil {
		return engine.Proof{}, invalid("the token is not a whole JWT", "send its three parts, with dots between")
	}
	// Each branch checks the signature before it believes any of the claims.
	if signed.Signatures[0].Protected.ExtraHeaders[jose.HeaderType] == bearer.CallType {
		return v.verifyCall(signed, &claims, now)
	}
	return v.verifyIdentity(ctx, signed, &claims, now)
}

// verifyCall verifies a token that a caller has signed with the key in the token's own header.
func (v *Verifier) verifyCall(signed *jose.JSONWebSignature, claims *jwt.Claims, now time.Time) (engine.Proof, error) {
	jwk := signed.Signatures[0].Protected.JSONWebKey
	if jwk == nil {
		return engine.Proof{}, invalid("the token's header has no jwk", "put the caller's public key there")
	}
	key, err := pki.NewPublicKey(jwk.Key)
	if err != nil {
		return engine.Proof{}, invalid("in the token's header, "+ca.AsError(err).Message, ca.AsError(err).Hint)
	}
	if _, err := signed.Verify(key.Key()); err != nil {
		return engine.Proof{}, invalid("the key in the token's header did not sign it",
			"sign with the private half of that key")
	}
	if err := v.checkCallClaims(claims, now); err != nil {
		return engine.Proof{}, err
	}
	return engine.Proof{Key: key.Fingerprint(), Nonce: claims.ID, ExpiresAt: claims.Expiry.Time()}, nil
}

func (v *Verifier) checkCallClaims(claims *jwt.Claims, now time.Time) error {
	switch {
	case len(claims.Audience) != 1 || !slices.Contains(v.Audiences, claims.Audience[0]):
		return invalid("the token is not meant for this deployment alone",
			"set aud to "+strings.Join(v.Audiences, " or "))
	case claims.ID == "" || len(claims.ID) > maxNonce:
		return invalid(fmt.Sprintf("the token has no jti of up to %d bytes", maxNonce),
			"give each token a new random jti")
	case claims.IssuedAt == nil:
		return invalid("the token has no iat", "set it to the time of signing")
	}
	if err := checkTimes(claims, now); err != nil {
		return err
	}
	if claims.Expiry.Time().Sub(claims.IssuedAt.Time()) > maxCallLife {
		return invalid("the token lasts longer than "+duration.Format(maxCallLife), "get a shorter one")
	}
	return nil
}

// verifyIdentity verifies a token from one of the configured OIDC issuers.

func (v *Verifier) verifyIdentity(
	ctx context.Context, signed *jose.JSONWebSignature, claims *jwt.Claims, now time.Time,
) (engine.Proof, error) {
	known := slices.DeleteFunc(slices.Clone(v.Issuers), func(i *Issuer) bool { return i.URL != claims.Issuer })
	if len(known) == 0 {
		return engine.Proof{}, unknownIssuer(claims.Issuer)
	}
	known = slices.DeleteFunc(known, func(i *Issuer) bool { return !claims.Audience.Contains(i.Audience) })
	if len(known) != 1 {
		const message = "the token's aud, %.200q, does not name exactly one audience of this deployment"
		return engine.Proof{}, invalid(fmt.Sprintf(message, strings.Join(claims.Audience, ", ")),
			"ask the issuer for the `audience` that mayfly.yaml gives it")
	}
	issuer := known[0]
	payload, err := issuer.verify(ctx, signed, now)
	if err != nil {
		return engine.Proof{}, err
	}
	if err := checkTimes(claims, now); err != nil {
		return engine.Proof{}, err
	}
	// Without the leeway, a new token of exactly the longest lifetime would fail whenever our clock is behind.
	if claims.Expiry.Time().Sub(now) > issuer.MaxLifetime+leeway {
		return engine.Proof{}, invalid("the token lasts longer than "+duration.Format(issuer.MaxLifetime),
			"get a shorter one, or have an operator raise the issuer's `max_lifetime` in mayfly.yaml")
	}
	token := &policy.IdentityToken{Issuer: issuer.Name, URL: issuer.URL, TrustEmail: issuer.TrustEmail}
	decoder := json.NewDecoder(bytes.NewReader(payload))
	decoder.UseNumber() // The id of a CI run may be too large for a float.
	return engine.Proof{Token: token}, decoder.Decode(&token.Claims)
}

// unknownIssuer quotes the claim and cuts it short, because anyone may have written it.
func unknownIssuer(iss string) error {
	if iss == "" {
		return invalid("the token has no iss", "for a token that a caller signs, set typ to "+bearer.CallType)
	}
	return invalid(fmt.Sprintf("the token's iss, %.200q, is not an issuer of this deployment", iss),
		"give exactly that as a `url` under `issuers` in mayfly.yaml or, "+
			"for a token that a caller signs, set typ to "+bearer.CallType)
}

// checkTimes requires a token that has an expiry and is valid now.
func checkTimes(claims *jwt.Claims, now time.Time) error {
	switch ahead := now.Add(leeway); {
	case claims.Expiry == nil:
		return invalid("the token has no exp", "give it an expiry")
	case !now.Before(claims.Expiry.Time()):
		return invalid("the token has expired", "get a new one, and check the clocks")
	case claims.NotBefore.Time().After(ahead), claims.IssuedAt.Time().After(ahead):
		return invalid("the token is not valid yet", "check the clocks")
	default:
		return nil
	}
}

func invalid(message, hint string) error {
	return ca.Errorf(ca.BearerInvalid, "%s", message).WithHint("%s", hint)
}
