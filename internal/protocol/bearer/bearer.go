package bearer

import (
	"crypto"
	"crypto/rand"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/cryptosigner"
	"github.com/go-jose/go-jose/v4/jwt"
)

// CallType is the typ of a token that a caller signs, so that nothing else it signs can pass for one.
const CallType = "mayfly-call+jwt"

// Sign returns a token by which the holder of a P-256 key can make one call to audience.
func Sign(key crypto.Signer, audience string, now time.Time) (string, error) {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: cryptosigner.Opaque(key)}, (&jose.SignerOptions{EmbedJWK: true}).WithType(CallType))
	if err != nil {
		return "", err
	}
	return jwt.Signed(signer).Claims(jwt.Claims{
		Audience: jwt.Audience{audience}, ID: rand.Text(), IssuedAt: jwt.NewNumericDate(now), Expiry: jwt.NewNumericDate(now.Add(time.Minute)),
	}).Serialize()
}
