package pki

import (
	"crypto"
	"encoding/base64"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/cryptosigner"
)

// maxTokenLife is the longest time from iat to exp that many verifiers accept.
const maxTokenLife = time.Hour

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

type jwtProfile struct{}

func (jwtProfile) Traits() Traits {
	return Traits{RootAlgorithm: P256, PublishedRoots: true, ServerTLS: true}
}

func (jwtProfile) CertifyRoot(RootName, crypto.Signer, time.Time) ([]byte, error) { return nil, nil }

func (jwtProfile) LoadRoot(_ RootName, key crypto.PublicKey, _ []byte) (*Root, error) {
	jwk := jose.JSONWebKey{Key: key, Algorithm: string(jose.ES256), Use: "sig"}
	thumbprint, err := jwk.Thumbprint(crypto.SHA256)
	if err != nil {
		return nil, err
	}
	jwk.KeyID = base64.RawURLEncoding.EncodeToString(thumbprint)
	text, err := jwk.MarshalJSON()
	return &Root{Text: string(text), keyID: jwk.KeyID}, err
}

// TrustFile returns a JWKS.
func (jwtProfile) TrustFile(roots []*Root) string {
	return `{"keys":[` + strings.Join(texts(roots), ",") + "]}\n"
}

func (jwtProfile) HostTrust(servers Servers, _ []*Root) string { return servers.ServerCA }

func (jwtProfile) Sign(by Signer, leaf *Leaf) (*Signed, error) {
	start := max(leaf.IssuedAt.Add(-Backdate).Unix(), leaf.ExpiresAt.Add(-maxTokenLife).Unix())
	claims, err := json.Marshal(jwtClaims{
		Issuer:    leaf.Issuer,
		Subject:   leaf.spiffeID().String(),
		Audience:  leaf.Audience,
		IssuedAt:  start,
		NotBefore: start,
		Expiry:    leaf.ExpiresAt.Unix(),
		ID:        leaf.Serial,
		Agent:     leaf.Agent,
		Session:   leaf.Session,
		Params:    leaf.Params,
	})
	if err != nil {
		return nil, err
	}
	token, err := SignClaims(by, claims)
	if err != nil {
		return nil, err
	}
	return &Signed{Serial: leaf.Serial, ExpiresAt: leaf.ExpiresAt, JWT: token, Claims: claims}, nil
}

func (jwtProfile) SignHost(Signer, *Host) (*Signed, error) {
	return nil, errors.New("a destination of kind jwt has no host certificates")
}

// SignClaims returns the JWT with that payload.
func SignClaims(by Signer, claims []byte) (string, error) {
	key := jose.SigningKey{Algorithm: jose.ES256, Key: cryptosigner.Opaque(by.Key)}
	signer, err := jose.NewSigner(key, new(jose.SignerOptions).WithType("JWT").WithHeader("kid", by.Root.keyID))
	if err != nil {
		return "", err
	}
	signed, err := signer.Sign(claims)
	if err != nil {
		return "", err
	}
	return signed.CompactSerialize()
}
