package ca

import (
	"encoding/json"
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
}

// An IdentityToken is an OIDC token whose signature, audience and time are good.
type IdentityToken struct {
	Issuer string // its name in the configuration
	URL    string
	Claims map[string]any // with numbers as [json.Number]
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
		// Some issuers let a user type any address, and say so here.
		if strings.TrimPrefix(name, "/") == "email" && token.text("email_verified") == "false" {
			return false
		}
	}
	return true
}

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
	for _, p := range slices.Concat(c.operators, policy.Principals) {
		if !p.Identity.matches(token) {
			continue
		}
		if principals = append(principals, p); len(principals) == 1 || p.Role != RoleApprover || principals[0].Role != RoleApprover {
			names = append(names, string(p.Role)+" "+p.Name)
		}
	}
	for _, w := range policy.Workloads {
		if w.matches(token) && (workload == nil || workload.Agent != w.Agent) {
			workload, names = w, append(names, "a workload of "+w.Agent)
		}
	}
	switch len(names) {
	case 0:
		return nil, nil, Errorf(UnknownCaller, "the token of issuer %s is genuine, but its claims are nobody's", token.Issuer).
			WithHint("have an operator compare them with `claims` in the policy or in mayfly.yaml")
	case 1:
		return principals, workload, nil
	default:
		return nil, nil, Errorf(UnknownCaller, "the token stands for both %s and %s", names[0], names[1]).
			WithHint("have an operator tell them apart, by a further claim or by an issuer entry with another audience")
	}
}
