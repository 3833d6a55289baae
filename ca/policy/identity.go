package policy

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/mayfly-ca/mayfly/ca"
)

// An IdentityToken is an OIDC token whose signature, audience and time are good.
type IdentityToken struct {
	Issuer string // its name in the configuration
	URL    string
	Claims map[string]any // with numbers as [json.Number]
	// TrustEmail lets the email claim count in a token that has no email_verified claim.
	TrustEmail bool
}

// An Identity describes the tokens of one issuer that stand for somebody.
type Identity struct {
	Issuer string
	// Claims must all hold, each with one of its values. A claim that is a list
	// holds if any of its entries does.
	Claims map[string]Set
}

// A Principal is a caller that the configuration or the policy names: by its
// key, or else by an identity.
type Principal struct {
	Role     Role
	Name     string
	Key      string // its fingerprint
	Identity *Identity

	// What a control plane may act for.
	Agents, Environments Set
}

// Principals is a list of them.
type Principals []*Principal

// ByKey returns the principal that has the key, or nil.
func (list Principals) ByKey(fingerprint string) *Principal {
	for _, p := range list {
		if p.Identity == nil && p.Key == fingerprint {
			return p
		}
	}
	return nil
}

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
		return ca.Errorf(ca.UnknownCaller, "the token has no email_verified claim, so its email address does not count").
			WithHint("have an operator use another claim, such as sub, or set `trust_email: true` for issuer %s "+
				"in mayfly.yaml if it verifies every address", t.Issuer)
	}
}

// ClaimNames returns the claims that the rule compares.
func (i *Identity) ClaimNames() []string { return slices.Collect(maps.Keys(i.Claims)) }

var unescapePointer = strings.NewReplacer("~1", "/", "~0", "~").Replace

// claim finds one by its name or, if that starts with a slash, by a JSON Pointer.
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

// A Role says which methods a caller may use. A key has exactly one.
type Role string

// The roles.
const (
	RoleOperator     Role = "operator"
	RoleControlPlane Role = "control-plane"
	RoleApprover     Role = "approver"
	RoleAgent        Role = "agent"
	RoleGuard        Role = "guard"
)
