package policyfile

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/plumbing/yamlfile"
)

const maxQuota = 1_000_000

var extensions = []string{
	"permit-pty", "permit-port-forwarding", "permit-agent-forwarding", "permit-x11-forwarding", "permit-user-rc",
}

func (l *loader) rule(f yamlfile.Fields) policy.Rule {
	r := policy.Rule{
		Name: ReadName(f["name"], "a rule"),
		Line: f["name"].Line(),
		Who:  scope(f["who"], "agent", l.Agents),
		What: scope(f["what"], "destination", l.Destinations),
	}
	if line, taken := l.ruleLines[r.Name]; taken && r.Name != "" {
		f["name"].Errorf("the rule on line %d is also named %s; the ledger tells rules apart by name, so rename one",
			line, r.Name)
	}
	l.ruleLines[r.Name] = f["name"].Line()
	return r
}

// scope reads a list of names. It returns nil, which means all names to a rule, only if the key was left out.
func scope[T any](v yamlfile.Value, what string, defined map[string]T) policy.Set {
	if !v.Present() {
		return nil
	}
	if v.Empty() {
		v.Errorf("this list is empty; name at least one %s", what)
	}
	return references(v, what, defined)
}

func (l *loader) denial(v yamlfile.Value) *policy.Denial {
	f := v.Fields("name!", "who", "what", "after", "tripwire")
	if f["name"].Present() && !f["who"].Present() && !f["what"].Present() && !f["after"].Present() {
		l.lintf(v, "this denial would refuse everything; give it who, what or after")
	}
	return &policy.Denial{
		Rule:     l.rule(f),
		After:    scope(f["after"], "destination", l.Destinations),
		Tripwire: f["tripwire"].Bool(),
	}
}

func (l *loader) grant(v yamlfile.Value) *policy.Grant {
	f := v.Fields("name!", "who!", "what!", "when", "where", "why", "params", "requires", "how")
	how := f["how"].Fields("ttl", "login", "command", "extensions", "source_address", "confirm", "quota")
	g := &policy.Grant{
		Rule:        l.rule(f),
		When:        l.window(f["when"]),
		Where:       f["where"].Networks(),
		WhyRequired: f["why"].OneOf("setting", "required", "optional") == "required",
		Params:      l.params(f["params"]),
		Requires:    scope(f["requires"], "destination", l.Destinations),
		Quota:       how["quota"].Int(1, maxQuota),
		Confirm:     scope(how["confirm"], "approver", l.approvers),
		TTL:         cmp.Or(how["ttl"].Duration(policy.MinTTL, policy.MaxTTL), policy.DefaultTTL),
	}
	g.Where = intern(l.networks, fmt.Sprint(g.Where), g.Where)
	g.Login = login(how["login"], g.Params)
	g.Command = command(how["command"], g.Params)
	for name := range g.Requires {
		if g.What[name] {
			l.lintf(f["requires"], "this grant would refuse %s until the session has had %[1]s; "+
				"give that destination a grant of its own", name)
		}
	}
	for _, e := range how["extensions"].List() {
		// OpenSSH spells permit-X11-forwarding with a capital X.
		g.Extensions = append(g.Extensions, strings.Replace(e.OneOf("SSH extension", extensions...), "x11", "X11", 1))
	}
	for _, network := range how["source_address"].Networks() {
		g.SourceAddress = append(g.SourceAddress, network.String())
	}
	l.checkKinds(g, v, how)
	return g
}

// checkKinds refuses settings that the grant's destinations would not enforce.
func (l *loader) checkKinds(g *policy.Grant, v yamlfile.Value, how yamlfile.Fields) {
	example := map[pki.Kind]string{}
	for _, name := range g.What.Sorted() {
		example[l.Destinations[name].Kind] = name
	}
	// Each of these names one of the grant's destinations whose kind has the trait, or is "" if there is none.
	var withLogin, withOptions, withoutOptions string
	for _, kind := range pki.Kinds() {
		traits := kind.Traits()
		if traits.HasLogin {
			withLogin = cmp.Or(withLogin, example[kind])
		}
		if traits.HasOptions {
			withOptions = cmp.Or(withOptions, example[kind])
		} else {
			withoutOptions = cmp.Or(withoutOptions, example[kind])
		}
	}
	if withLogin == "" && withoutOptions != "" {
		how["login"].Errorf("a JWT names the agent and has no login; remove it")
	}
	// A credential with options opens an account on a host, and the agent's name is not a safe default for that.
	if withOptions != "" && !how["login"].Present() {
		v.Errorf("grant %s opens %s over SSH but has no login; name the account with how: {login: NAME}",
			g.Name, withOptions)
	}
	if withoutOptions == "" {
		return
	}
	how["source_address"].Errorf("only SSH certificates can carry source_address, so %s would not be held to it; "+
		"give that destination a grant of its own", withoutOptions)
	if withOptions == "" {
		for _, key := range []string{"command", "extensions"} {
			how[key].Errorf("%s is for SSH, and this grant has no ssh destination; remove it", key)
		}
	}
}
