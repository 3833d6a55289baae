package policyfile

// This file reads the names and the callers that both a policy and mayfly.yaml define.

import (
	"maps"
	"slices"
	"strings"

	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/plumbing/yamlfile"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

// ReadName reads the name of something that a file defines. What is that thing with its article, as in "an agent".
func ReadName(v yamlfile.Value, what string) string {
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

// ReadPrincipal reads the entry "name: v" that defines a caller; f holds the fields of v. A caller has either a key,
// or an issuer and claims. If issuers is nil, any issuer's name is accepted.
func ReadPrincipal(role policy.Role, name, v yamlfile.Value, f yamlfile.Fields, issuers policy.Set) *policy.Principal {
	p := &policy.Principal{Role: role, Name: ReadName(name, "a caller"), Key: keyFingerprint(f["key"])}
	hasKey, hasIssuer, hasClaims := f["key"].Present(), f["issuer"].Present(), f["claims"].Present()
	switch {
	case hasKey && !hasIssuer && !hasClaims:
	case !hasKey && hasIssuer && hasClaims:
		p.Identity = new(readIdentity(f, issuers))
	default:
		v.Errorf("%s takes either the key that `mayfly keygen` prints, or an issuer and claims", v.Label())
	}
	return p
}

// keyFingerprint reads a caller's public key, and returns its fingerprint.
func keyFingerprint(v yamlfile.Value) string {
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

// broadClaims have the same value for many of an issuer's users, so they do not identify anyone.
var broadClaims = []string{"iss", "aud", "type", "email_verified"}

// readIdentity reads the fields issuer and claims. If issuers is nil, any issuer's name is accepted.
func readIdentity(f yamlfile.Fields, issuers policy.Set) policy.Identity {
	identity := policy.Identity{Issuer: ReadName(f["issuer"], "an issuer"), Claims: map[string]policy.Set{}}
	if issuers != nil && identity.Issuer != "" && !issuers[identity.Issuer] {
		f["issuer"].Unknown("issuer", maps.Keys(issuers))
	}
	identifies := false
	for claim, values := range f["claims"].Entries() {
		allowed := policy.Set{}
		for _, value := range values.List() {
			allowed[value.String()] = true
			if strings.Contains(value.String(), "*") {
				value.Errorf("a claim is matched whole, and * is no wildcard; " +
					"list each value, or match a claim that they share")
			}
		}
		if values.Empty() {
			values.Errorf("this claim has no value; give it one")
		}
		identity.Claims[claim.String()] = allowed
		identifies = identifies || !slices.Contains(broadClaims, claim.String())
	}
	if !identifies {
		f["claims"].Errorf("these claims would fit everyone who has a token of that issuer; add one such as sub")
	}
	return identity
}
