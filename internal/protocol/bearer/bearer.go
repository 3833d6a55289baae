// Package bearer signs call tokens, with which a caller authenticates to the CA when it cannot present a TLS client
// certificate. Start at [Sign]. The server verifies these tokens in package authn.
package bearer

import (
	"crypto"
	"crypto/rand"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/cryptosigner"
	"github.com/go-jose/go-jose/v4/jwt"
)

// CallType is the typ header of a call token. It keeps any other JWT that the same key signs from passing for one.
const CallType = "mayfly-call+jwt"

// Sign returns a token by which the holder of a P-256 key can make one call to audience.
func Sign(key crypto.Signer, audience string, now time.Time) (string, error) {
	signingKey := jose.SigningKey{Algorithm: jose.ES256, Key: cryptosigner.Opaque(key)}
	options := &jose.SignerOptions{EmbedJWK: true}
	signer, err := jose.NewSigner(signingKey, options.WithType(CallType))
	if err != nil {
		return "", err
	}
	return jwt.Signed(signer).Claims(jwt.Claims{
		Audience: jwt.Audience{audience},
		ID:       rand.Text(),
		IssuedAt: jwt.NewNumericDate(now),
		Expiry:   jwt.NewNumericDate(now.Add(time.Minute)),
	}).Serialize()
}
