package ca

import (
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Proof is what a transport has verified about whoever calls: that they hold
// a key, or else a token of an OIDC issuer.
type Proof struct {
	Key string // its fingerprint
	// Nonce is set if the key signed a bearer token, which could be copied. It
	// is good for one call, and is remembered until the token expires.
	Nonce     string
	ExpiresAt time.Time

	Token *IdentityToken

	From netip.Addr // the TCP peer, or whom a trusted proxy names
	// Position is the latest that a stream has sent the caller, if it says. The CA checks it itself.
	Position string
}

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

func (i *Identity) matches(token *IdentityToken) bool {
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

// checkEmail fails if one of the named claims is an email address that the issuer does not vouch for.
// Some issuers let a user, or the administrator of any tenant, type any address.
func (t *IdentityToken) checkEmail(claims []string) error {
	usesEmail := slices.Contains(claims, "email") || slices.Contains(claims, "/email")
	verified, stated := t.Claims["email_verified"]
	switch {
	case !usesEmail, scalar(verified) == "true", !stated && t.TrustEmail:
		return nil
	case stated:
		return Errorf(UnknownCaller, "issuer %s says that the token's email address is not verified", t.Issuer).
			WithHint("verify the address with the issuer, and get a new token")
	default:
		return Errorf(UnknownCaller, "the token has no email_verified claim, so its email address does not count").
			WithHint("have an operator use another claim, such as sub, or set `trust_email: true` for issuer %s "+
				"in mayfly.yaml if it verifies every address", t.Issuer)
	}
}

// claimNames returns the claims that the rule compares.
func (i *Identity) claimNames() []string { return slices.Collect(maps.Keys(i.Claims)) }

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

// text returns a claim that is a string, a number or a boolean, and otherwise "".
func (t *IdentityToken) text(name string) string { return scalar(t.claim(name)) }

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

// identify returns the one principal or workload that a token stands for. As a
// key has one role, so has a token: a rule that is too wide must not make an
// agent an operator. Only an approver can be several.
func (c *CA) identify(policy *Policy, token *IdentityToken) (principals []*Principal, workload *Workload, err error) {
	var names []string
	var unverified error // why a rule whose claims match does not count
	for _, p := range slices.Concat(c.operators, policy.Principals) {
		if !p.Identity.matches(token) {
			continue
		}
		if err := token.checkEmail(p.Identity.claimNames()); err != nil {
			unverified = err
			continue
		}
		if principals = append(principals, p); len(principals) == 1 || p.Role != RoleApprover || principals[0].Role != RoleApprover {
			names = append(names, string(p.Role)+" "+p.Name)
		}
	}
	for _, w := range policy.Workloads {
		if !w.matches(token) {
			continue
		}
		claims := slices.Concat(w.claimNames(), w.Instance, slices.Collect(maps.Values(w.Anchors)))
		if err := token.checkEmail(claims); err != nil {
			unverified = err
			continue
		}
		if workload == nil || workload.Agent != w.Agent {
			workload, names = w, append(names, "a workload of "+w.Agent)
		}
	}
	switch len(names) {
	case 0:
		if unverified != nil {
			return nil, nil, unverified
		}
		return nil, nil, Errorf(UnknownCaller, "the token of issuer %s is genuine, but its claims are nobody's", token.Issuer).
			WithHint("have an operator compare them with `claims` in the policy or in mayfly.yaml")
	case 1:
		return principals, workload, nil
	default:
		return nil, nil, Errorf(UnknownCaller, "the token stands for both %s and %s", names[0], names[1]).
			WithHint("have an operator tell them apart, by a further claim or by an issuer entry with another audience")
	}
}
