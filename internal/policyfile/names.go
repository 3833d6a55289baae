package yamlfile

import (
	"maps"
	"slices"
	"strings"

	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

// Name reads the name of something that the file defines.
func (v Value) Name(what string) string {
	name := v.String()
	switch {
	case name == "" || protocol.ValidName(name):
	case protocol.ValidName(strings.ToLower(name)):
		v.Errorf("%q cannot name %s; write it in lower case", name, what)
	default:
		v.Errorf("%.80q cannot name %s; use 1 to 63 of a-z, 0-9 and -", name, what)
	}
	return name
}

// callerKey reads a caller's public key, and returns its fingerprint.
func (v Value) callerKey() string {
	text := v.String()
	if text == "" {
		return ""
	}
	key, err := pki.ParseCallerKey(strings.TrimSpace(text))
	if err != nil {
		v.Errorf("%v", err)
		return ""
	}
	return key.Fingerprint()
}

// Principal reads who a caller is from f, the fields of v: a key, or an issuer and claims.
func (v Value) Principal(role policy.Role, name Value, f Fields, issuers policy.Set) *policy.Principal {
	p := &policy.Principal{Role: role, Name: name.Name("a caller"), Key: f["key"].callerKey()}
	if byKey := f["key"].Present(); byKey == f["issuer"].Present() || byKey == f["claims"].Present() {
		v.Errorf("%s takes either the key that `mayfly keygen` prints, or an issuer and claims", v.name())
	} else if !byKey {
		p.Identity = new(f.Identity(issuers))
	}
	return p
}

// Identity reads the fields issuer and claims. If issuers is nil, any name passes.
func (f Fields) Identity(issuers policy.Set) policy.Identity {
	identity := policy.Identity{Issuer: f["issuer"].Name("an issuer"), Claims: map[string]policy.Set{}}
	if issuers != nil && identity.Issuer != "" && !issuers[identity.Issuer] {
		f["issuer"].Unknown("issuer", maps.Keys(issuers))
	}
	narrow := false
	for claim, values := range f["claims"].Entries() {
		allowed := policy.Set{}
		for _, value := range values.List() {
			allowed[value.String()] = true
			if strings.Contains(value.String(), "*") {
				value.Errorf("a claim is matched whole, and * is no wildcard; list each value, or match a claim that they share")
			}
		}
		if values.Empty() {
			values.Errorf("this claim has no value; give it one")
		}
		identity.Claims[claim.String()] = allowed
		narrow = narrow || !slices.Contains([]string{"iss", "aud", "type", "email_verified"}, claim.String())
	}
	if !narrow {
		f["claims"].Errorf("these claims would fit everyone who has a token of that issuer; add one such as sub")
	}
	return identity
}
