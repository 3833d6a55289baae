package ca

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"strings"
)

const tokenPrefix = "mftok_"

// A Token is all that a sandbox needs to enrol: where the CA is, how to
// recognise it, and a secret that works once.
type Token struct {
	Address string   `json:"address"`
	Pins    []string `json:"pins"`
	Secret  string   `json:"secret"`
}

// Encode returns the token as one word.
func (t Token) Encode() string {
	data, _ := json.Marshal(t) //nolint:errchkjson,gosec // Strings always encode, and the secret is the point.
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(data)
}

// Hash returns what the store keeps in place of the secret.
func (t Token) Hash() string { return Fingerprint([]byte(t.Secret)) }

// ParseToken reads what [Token.Encode] wrote. White space, which a terminal or
// a mail program may have added, is ignored.
func ParseToken(s string) (Token, error) {
	var t Token
	encoded, ok := strings.CutPrefix(strings.Join(strings.Fields(s), ""), tokenPrefix)
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	if !ok || err != nil || json.Unmarshal(data, &t) != nil || t.Address == "" || len(t.Pins) == 0 || t.Secret == "" {
		return Token{}, Errorf(TokenInvalid, "this is not a whole enrolment token").
			WithHint("give the one word that `mayfly session start` prints, which starts with %s", tokenPrefix)
	}
	return t, nil
}

// Fingerprint returns "sha256:" and the hash of der in hex. It identifies a key
// by its SubjectPublicKeyInfo, and pins a root by its certificate.
func Fingerprint(der []byte) string {
	sum := sha256.Sum256(der)
	return "sha256:" + hex.EncodeToString(sum[:])
}
