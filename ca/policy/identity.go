package policy

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/mayfly-ca/mayfly/ca"
)

// An IdentityToken is an OIDC token whose signature, audience and period of validity have been verified.
type IdentityToken struct {
	// Issuer is the name that mayfly.yaml gives the token's issuer.
	Issuer string
	// URL is the issuer's URL.
	URL string
	// Claims holds the token's claims, with each number as a [json.Number].
	Claims map[string]any
	// TrustEmail lets the email claim count in a token that has no email_verified claim.
	TrustEmail bool
}

// An Identity describes the OIDC tokens that identify a principal or a workload.
type Identity struct {
	// Issuer is the name that mayfly.yaml gives the tokens' issuer.
	Issuer string
	// Claims maps each claim that a token must have to its allowed values. If a token's claim is a list, one allowed
	// entry is enough. A name that starts with a slash is a JSON Pointer.
	Claims map[string]Set
}

// Matches reports whether the token has this identity. An identity that is nil or has no claims matches no token.
func (i *Identity) Matches(token *IdentityToken) bool {
	if i == nil || i.Issuer != token.Issuer || len(i.Claims) == 0 {
		return false
	}
	for name, allowed := range i.Claims {
		values, isList := token.claim(name).([]any)
		if !isList {
			values = []any{token.claim(name)}
		}
		if !slices.ContainsFunc(values, func(v any) bool { return scalar(v) != "" && allowed[scalar(v)] }) {
			return false
		}
	}
	return true
}

// ClaimNames returns the names of the claims that [Identity.Matches] compares.
func (i *Identity) ClaimNames() []string { return slices.Collect(maps.Keys(i.Claims)) }

// CheckEmail fails if one of the named claims is an email address that the issuer does not vouch for.
// Some issuers let a user, or the administrator of any tenant, type any address.
func (t *IdentityToken) CheckEmail(claims []string) error {
	usesEmail := slices.Contains(claims, "email") || slices.Contains(claims, "/email")
	verified, stated := t.Claims["email_verified"]
	switch {
	case !usesEmail, scalar(verified) == "true", !stated && t.TrustEmail:
		return nil
	case stated:
		return ca.Errorf(ca.UnknownCaller, "issuer %s says that the token's email address is not verified", t.Issuer).
			WithHint("verify the address with the issuer, and get a new token")
	default:
		return ca.Errorf(ca.UnknownCaller,
			"the token has no email_verified claim, so its email address does not count").
			WithHint("have an operator use another claim, such as sub, or set `trust_email: true` for issuer %s "+
				"in mayfly.yaml if it verifies every address", t.Issuer)
	}
}

var unescapePointer = strings.NewReplacer("~1", "/", "~0", "~").Replace

// claim finds a claim by its name or, if the name starts with a slash, by that JSON Pointer.
func (t *IdentityToken) claim(name string) any {
	path, nested := strings.CutPrefix(name, "/")
	if !nested {
		return t.Claims[name]
	}
	var at any = t.Claims
	for step := range strings.SplitSeq(path, "/") {
		object, _ := at.(map[string]any)
		at = object[unescapePointer(step)]
	}
	return at
}

// Text returns a claim that is a string, a number or a boolean, and otherwise "".
func (t *IdentityToken) Text(name string) string { return scalar(t.claim(name)) }

func scalar(v any) string {
	switch v := v.(type) {
	case string:
		return v
	case json.Number:
		return v.String()
	case bool:
		return strconv.FormatBool(v)
	default:
		return ""
	}
}
