package policy

import (
	"cmp"
	"net/netip"
	"strings"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/yamlfile"
)

const maxCommand = 4096

var extensions = []string{"permit-pty", "permit-port-forwarding", "permit-agent-forwarding", "permit-x11-forwarding", "permit-user-rc"}

func (l *loader) rule(f yamlfile.Fields) ca.Rule {
	r := ca.Rule{Name: f["name"].Name("a rule"), Who: scope(f["who"], "agent", l.Agents), What: scope(f["what"], "destination", l.Destinations)}
	if line, taken := l.ruleLines[r.Name]; taken && r.Name != "" {
		f["name"].Errorf("the rule on line %d is also named %s; the ledger tells rules apart by name, so rename one", line, r.Name)
	}
	l.ruleLines[r.Name] = f["name"].Line()
	return r
}

// scope reads who or what. Only a key that was left out means everyone.
func scope[T any](v yamlfile.Value, what string, defined map[string]T) ca.Set {
	if !v.Present() {
		return nil
	}
	if v.Empty() {
		v.Errorf("this list is empty; name at least one %s", what)
	}
	return references(v, what, defined)
}

func (l *loader) denial(v yamlfile.Value) *ca.Denial {
	f := v.Fields("name!", "who", "what")
	if len(f) == 1 && f["name"].Present() {
		v.Errorf("this denial would refuse everything; give it who, what or both")
	}
	return &ca.Denial{Rule: l.rule(f)}
}

func (l *loader) grant(v yamlfile.Value) *ca.Grant {
	f := v.Fields("name!", "who!", "what!", "how")
	how := f["how"].Fields("ttl", "login", "command", "extensions", "source_address")
	g := &ca.Grant{
		Rule:    l.rule(f),
		TTL:     cmp.Or(how["ttl"].Duration(ca.MinTTL, ca.MaxTTL), ca.DefaultTTL),
		Login:   how["login"].String(),
		Command: strings.TrimSpace(how["command"].String()),
	}
	if g.Login != "" && !ca.ValidLogin(g.Login) {
		how["login"].Errorf("%.80q cannot be a login; use one word of up to 63 letters, digits, _ . @ and -, that does not start with -", g.Login)
	}
	if len(g.Command) > maxCommand || strings.ContainsAny(g.Command, "\x00\r\n") {
		how["command"].Errorf("a command is one line of at most %d bytes; put anything longer in a script on the host", maxCommand)
	}
	for _, e := range how["extensions"].List() {
		// OpenSSH spells this one with a capital.
		g.Extensions = append(g.Extensions, strings.Replace(e.OneOf("SSH extension", extensions...), "x11", "X11", 1))
	}
	if how["source_address"].Empty() {
		how["source_address"].Errorf("this list is empty; name an address, or remove source_address to allow any")
	}
	for _, a := range how["source_address"].List() {
		g.SourceAddress = append(g.SourceAddress, network(a).String())
	}
	l.checkKinds(g, v, how)
	return g
}

// checkKinds refuses settings that the grant's destinations would not enforce.
func (l *loader) checkKinds(g *ca.Grant, v yamlfile.Value, how yamlfile.Fields) {
	example := map[ca.Kind]string{}
	for _, name := range g.What.Sorted() {
		example[l.Destinations[name].Kind] = name
	}
	ssh, other := example[ca.SSH], cmp.Or(example[ca.X509], example[ca.JWT])
	if ssh == "" && example[ca.X509] == "" && other != "" {
		how["login"].Errorf("a JWT names the agent and has no login; remove it")
	}
	if ssh != "" && !how["login"].Present() {
		v.Errorf("grant %s opens %s over SSH as no one; name the account with how: {login: NAME}", g.Name, ssh)
	}
	if other == "" {
		return
	}
	how["source_address"].Errorf("only SSH certificates can carry source_address, so %s would not be held to it; give that a grant of its own", other)
	if ssh == "" {
		for _, key := range []string{"command", "extensions"} {
			how[key].Errorf("%s is for SSH, and this grant has no ssh destination; remove it", key)
		}
	}
}

// network reads an address, or a network in CIDR form.
func network(v yamlfile.Value) netip.Prefix {
	text := v.String()
	if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
		return netip.PrefixFrom(addr, addr.BitLen())
	}
	prefix, err := netip.ParsePrefix(text)
	switch {
	case text == "":
	case err != nil:
		v.Errorf("%.80q is not an address; write one such as 10.1.2.3 or 10.0.0.0/8", text)
	case prefix != prefix.Masked():
		v.Errorf("%s is neither one address nor a network; write %s or %s", text, prefix.Addr(), prefix.Masked())
	}
	return prefix
}
