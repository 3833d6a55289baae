package policyfile_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

const (
	key = "mfpub_MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEyjF2i8V_FDnpCsM4GkQAwi-" +
		"Tinq5NxyfTWNHKEnRR0LvjQxQvAFSexl0O_IJc3TwM2-s-zdRZ7MBmvn0E3LFwQ"
	hostKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOEJvO+8fgsUnAeR/0xdDUcQFbnwB84kUPSxQUocI308"
	good    = `destinations:
  billing-api: {kind: x509, hosts: [billing.internal], port: 443}
  build-host: {kind: ssh}
agents:
  invoice-bot: {}
control_planes:
  worker: {key: ` + key + `, environments: [prod], agents: [invoice-bot]}
grants:
  - name: invoices
    who: [invoice-bot]
    what: [billing-api]
    how: {ttl: 2m}
  - name: builds
    who: [invoice-bot]
    what: [build-host]
    how: {login: deploy}
denials:
  - name: freeze
    what: [build-host]
`
)

func parse(source string) (*policy.Policy, error) {
	opts := policyfile.Options{Environments: policy.Set{"prod": true}, ReadFile: policyfile.Sent(nil)}
	return policyfile.Parse("p.yaml", []byte(source), opts)
}

func edit(t *testing.T, old, replacement string) string {
	t.Helper()
	Contains(t, good, old)
	return strings.Replace(good, old, replacement, 1)
}

func TestAMistakeIsNamedWithItsLineAndRemedy(t *testing.T) {
	for _, c := range [][3]string{
		{"grants:", "grnats:", `p.yaml:8: unknown key "grnats"; did you mean "grants"?`},
		{"kind: ssh", "Kind: ssh", `p.yaml:3: unknown key "Kind"; did you mean "kind"?`},
		{"kind: ssh", "kind: shh", `p.yaml:3: unknown kind "shh"; did you mean "ssh"?`},
		{"{kind: ssh}", "{}", `p.yaml:3: build-host lacks "kind"`},
		{"kind: ssh", "kind: ssh, direct: true", "p.yaml:3: direct is for destinations of kind x509"},
		{"port: 443", "port: 70000", "p.yaml:2: port cannot be"},
		{"port: 443", "direct: maybe", "write true or false"},
		{"billing.internal", "https://billing.internal", "is not a host"},
		{"billing.internal", "bücher.example", "ASCII name (xn--"},
		{"billing.internal", "\u212a.example", "is not a host"},
		{"billing.internal", "'a*.internal'", "whole first label"},
		{
			"  invoice-bot: {}",
			"  invoice-bot: {}\n  Other: {}",
			`p.yaml:6: "Other" cannot name an agent; write it in lower case`,
		},
		{"  invoice-bot: {}", "  invoice-bot: {}\n  " + strings.Repeat("a", 64) + ": {}", "use 1 to 63"},
		{"  invoice-bot: {}", "  invoice-bot: {}\n  invoice-bot: {}", `p.yaml:6: "invoice-bot" is already on line 5`},
		{"invoice-bot: {}", "invoice-bot: {admin: true}", `unknown key "admin"`},
		{
			"invoice-bot: {}",
			"invoice-bot: {platform_ids: [a]}\n  other: {platform_ids: [a]}",
			"already that of invoice-bot",
		},
		{"invoice-bot: {}", "invoice-bot: {workloads: [{issuer: ci, claims: {sub: a}}]}", `lacks "instance"`},
		{
			"invoice-bot: {}",
			"invoice-bot: {workloads: [{issuer: ci, claims: {sub: a}, instance: jti}]}",
			"new in each token",
		},
		{
			"invoice-bot: {}",
			"invoice-bot: {workloads: [{issuer: ci, claims: {sub: 'repo:*'}, instance: run_id}]}",
			"no wildcard",
		},
		{
			"invoice-bot: {}",
			"invoice-bot: {workloads: [{issuer: ci, claims: {}, instance: run_id}]}",
			"would fit everyone",
		},
		{"kind: x509", "kind: jwt", `billing-api lacks "audience"`},
		{"kind: ssh", "kind: jwt, audience: a", "has no login"},
		{"kind: ssh", "kind: ssh, audience: a", "is for destinations of kind jwt"},
		{key, key[:40], "p.yaml:7: this is not a caller's public key"},
		{"[prod]", "[prd]", `p.yaml:7: unknown environment "prd"; did you mean "prod"?`},
		{
			"who: [invoice-bot]",
			"who: [invoice-bots]",
			`p.yaml:10: unknown agent "invoice-bots"; did you mean "invoice-bot"?`,
		},
		{"who: [invoice-bot]", "who: ['*']", "choose from invoice-bot"},
		{"who: [invoice-bot]", "who: []", "p.yaml:10: this list is empty"},
		{"    who: [invoice-bot]\n", "", `p.yaml:9: an entry of grants lacks "who"`},
		{
			"what: [billing-api]",
			"what: [biling-api]",
			`p.yaml:11: unknown destination "biling-api"; did you mean "billing-api"?`,
		},
		{"ttl: 2m", "ttl: 120", "write a number and a unit"},
		{"ttl: 2m", "ttl: 9s", "from 10s to 1h"},
		{"ttl: 2m", "ttl: 61m", "from 10s to 1h"},
		{"ttl: 2m", "ttl: 0s", "from 10s to 1h"},
		{"ttl: 2m", "command: ls", "command is for SSH"},
		{"ttl: 2m", "source_address: [10.0.0.1]", "billing-api would not be held to it"},
		{"{login: deploy}", "{}", "p.yaml:13: grant builds opens build-host over SSH but has no login"},
		{"deploy", "'deploy,root'", "cannot be a login"},
		{"deploy", "-oProxyCommand", "cannot be a login"},
		{"deploy", "deploy, command: ''", "command has no value"},
		{"deploy", "deploy, command: ", "command has no value"},
		{"deploy", `deploy, command: "a\nb"`, "one line"},
		{"deploy", "deploy, extensions: [permit-tty]", `did you mean "permit-pty"?`},
		{"deploy", "deploy, source_address: []", "this list is empty"},
		{"deploy", "deploy, source_address: [10.1.2.3/8]", "write 10.1.2.3 or 10.0.0.0/8"},
		{"name: builds", "name: invoices", "p.yaml:13: the rule on line 9 is also named invoices"},
		{
			"denials:", "  - {name: late, who: [invoice-bot], what: [billing-api]}\ndenials:",
			"p.yaml:17: grant late can never be reached, since the first match decides and invoices comes before it",
		},
		{"freeze\n    what: [build-host]", "freeze", "would refuse everything"},
		{"freeze\n    what: [build-host]", "freeze\n    what:", "this list is empty"},
		{"how: {ttl: 2m}", "when: {days: [mon, tues]}", `unknown day "tues"`},
		{"how: {ttl: 2m}", "when: {days: []}", "this list is empty"},
		{"how: {ttl: 2m}", "when: {zone: UTC}", "would hold at all times"},
		{"how: {ttl: 2m}", "when: {hours: 8-20}", "not a range of hours"},
		{"how: {ttl: 2m}", "when: {hours: 08:00-08:00}", "two different times"},
		{"how: {ttl: 2m}", "when: {hours: 08:00-24:30}", "not a range of hours"},
		{"how: {ttl: 2m}", "when: {days: mon, zone: Local}", "not a time zone"},
		{"how: {ttl: 2m}", "when: {days: mon, zone: Europe/Atlantis}", "not a time zone"},
		{"how: {ttl: 2m}", "where: []", "this list is empty"},
		{"how: {ttl: 2m}", "where: ['::ffff:10.0.0.0/104']", "is not an address"},
		{"how: {ttl: 2m}", "why: true", "required"},
		{"how: {ttl: 2m}", "requires: [billing-api]", "would refuse billing-api until"},
		{"ttl: 2m", "confirm: []", "name at least one approver"},
		{"ttl: 2m", "confirm: ", "name at least one approver"},
		{"ttl: 2m", "confirm: [finance]", `unknown approver "finance"`},
		{"ttl: 2m", "quota: 0", "from 1 to"},
		{"invoice-bot: {}", "invoice-bot: {rate_limit: 0/m}", "is not a rate"},
		{"invoice-bot: {}", "invoice-bot: {rate_limit: 600}", "as in 600/m"},
		{"grants:", "approvers: {finance: {key: " + key + "}}\ngrants:", "already the key of worker"},
		{"how: {ttl: 2m}", "params: {a-b: {}}", "letters, digits and _"},
		{"how: {ttl: 2m}", "params: {n: {type: integer}}", "unknown type"},
		{
			"how: {ttl: 2m}",
			"params: {n: {assert: 'value <= 5'}}",
			"p.yaml:12: this is not valid CEL, at character 7: found no matching overload",
		},
		{"how: {ttl: 2m}", "params: {n: {type: int, assert: 'value <= session.anchors.cap'}}", "until int()"},
		{"how: {ttl: 2m}", "params: {n: {assert: 'value =='}}", "not valid CEL"},
		{"how: {ttl: 2m}", "params: {n: {assert: value}}", "must be true or false"},
		{"how: {ttl: 2m}", "params: {n: {assert: ''}}", "assert has no value"},
		{"how: {ttl: 2m}", `params: {n: {assert: 'value.matches("(")'}}`, "not valid CEL"},
		{"how: {ttl: 2m}", "params: {n: {bind: session.anchor.n}}", "undeclared reference"},
		{"how: {ttl: 2m}", "params: {n: {bind: value}}", "undeclared reference"},
		{"how: {ttl: 2m}", "params: {n: {bind: params.later}, later: {}}", "undeclared reference"},
		{"how: {ttl: 2m}", "params: {n: {bind: session.anchors}}", "make it give a string"},
		{"how: {ttl: 2m}", "params: {n: {type: bool, bind: '1'}}", "this gives int"},
		{"deploy}", "'{{user}}'}", `no parameter "user"`},
		{"deploy}", "'{{user}}'}\n    params: {user: {pin: true}}", "could choose any account"},
		{"deploy}", "a, command: 'run ${x}'}\n    params: {x: {}}", "write {{x}}"},
		{"deploy}", `a, command: 'run "{{x}}"'}` + "\n    params: {x: {}}", "no quotes"},
		{"deploy}", "a, command: 'run $({{x}})'}\n    params: {x: {}}", "no quotes"},
		{"deploy}", "a, command: '{{x}} now'}\n    params: {x: {}}", "a fixed program"},
		{"deploy}", "a, command: 'A=1 {{x}}'}\n    params: {x: {}}", "a fixed program"},
		{"deploy}", "a, command: 'run -v{{x}}'}\n    params: {x: {}}", "could spell an option"},
		{"deploy}", "a, command: 'sh -c {{x}}'}\n    params: {x: {}}", "any text through x"},
		{"how: {ttl: 2m}", "params: {n: {assert: 'value <= session.anchors.cap'}}", "compares text by the alphabet"},
		{"port: 443", "server_ca: ca.pem", `cannot read server_ca "ca.pem"`},
		{"port: 443", "host_keys: [x]", "for destinations of kind ssh"},
		{"{kind: ssh}", "{kind: ssh, server_ca: ca.pem}", "list host_keys instead"},
		{"{kind: ssh}", "{kind: ssh, hosts: a, host_keys: [SHA256:abc]}", "not one plain host key"},
		{"{kind: ssh}", "{kind: ssh, host_keys: ['" + hostKey + "']}", "needs hosts"},
		{"{kind: ssh}", "{kind: ssh, hosts: a, host_keys: ['@revoked " + hostKey + "']}", "not one plain host key"},
		{"denials:", "---\ndenials:", "a second YAML document"},
		{"  build-host:", "\tbuild-host:", "p.yaml:3: not valid YAML: this line has a tab"},
		{"grants:", "grants: a: b", "p.yaml:8: not valid YAML"},
		{good, "# nothing\n", "p.yaml is empty"},
		{good, "a: " + strings.Repeat("[", 100) + strings.Repeat("]", 100), "nests deeper"},
		{good, "a: &a [*a]", "nests deeper"},
		{good, good + strings.Repeat("#", 4<<20), "larger than the limit"},
	} {
		_, err := parse(edit(t, c[0], c[1]))
		FailsWith(t, err, ca.BadPolicy, c[2])
		Equal(t, "lines in "+err.Error(), strings.Count(err.Error(), "\n"), 0)
	}
}

func TestAliasesCannotMultiplyWithoutEnd(t *testing.T) {
	bomb := "a0: &a0 [x]\n"
	for i := range 12 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
	}
	_, err := parse(bomb)
	Fails(t, err, "aliases expanded")
}

func TestAPolicyAsPeopleSaveIt(t *testing.T) {
	want := Must(parse(good))(t)
	Equal(t, "ttl", want.Grants[0].TTL, 2*time.Minute)
	Equal(t, "default ttl", want.Grants[1].TTL, 5*time.Minute)
	for _, source := range []string{
		"\ufeff" + strings.ReplaceAll(good, "\n", "\r\n"), "---\n" + good + "---\n", strings.TrimSpace(good),
		edit(t, "x509", "X509"), edit(t, "billing.internal", "Billing.INTERNAL."),
		edit(t, "443", `"443"`), edit(t, "2m", "120S"),
		edit(t, "invoice-bot: {}", "invoice-bot:"), edit(t, "who: [invoice-bot]", "who: invoice-bot"),
		strings.NewReplacer("agents: [invoice-bot]", "agents: &all [invoice-bot]", "who: [invoice-bot]", "who: *all").
			Replace(good),
	} {
		got := Must(parse(source))(t)
		for i, line := range []int{9, 13} {
			got.Grants[i].Line, got.Denials[0].Line = line, 18
		}
		Equal(
			t,
			"the policy",
			fmt.Sprint(*got.Destinations["billing-api"], *got.Grants[0], *got.Grants[1], *got.Denials[0]),
			fmt.Sprint(*want.Destinations["billing-api"], *want.Grants[0], *want.Grants[1], *want.Denials[0]),
		)
	}
}

func TestExampleCases(t *testing.T) {
	const terms = "when: {days: mon}\n    params: {to: {bind: session.anchors.to}, n: {type: int, assert: value < 5}}"
	p := Must(parse(edit(t, "how: {ttl: 2m}", terms)))(t)
	const cases = `cases:
  - {name: small, agent: invoice-bot, destination: billing-api, at: 2027-01-04T09:00:00Z, anchors: {to: acme},
     params: {n: 4, to: evil}, expect: granted, values: {to: acme}}
  - {name: frozen, agent: invoice-bot, destination: build-host, expect: refused, rule: freeze, reason: NOT_GRANTED}
`
	Equal(t, "cases", Must(policyfile.RunCases(p, "c.yaml", []byte(cases)))(t), 2)
	for _, c := range [][3]string{
		{"n: 4", "n: 5", `c.yaml:2: case "small" fails: it has expect: "granted", and the policy gives "refused"; ` +
			`it is refused by invoices on line 13`},
		{"values: {to: acme}", "values: {to: evil}", `values.to: "evil", and the policy gives "acme"`},
		{"rule: freeze", "rule: builds", `c.yaml:4: case "frozen" fails`},
		{"at: 2027-01-04T09:00:00Z, ", "", "depends on the time"},
		{"build-host", "bild-host", `did you mean "build-host"`},
		{"expect: refused, ", "", `lacks "expect"`},
		{cases, "cases:", "this list is empty"},
	} {
		_, err := policyfile.RunCases(p, "c.yaml", []byte(strings.Replace(cases, c[0], c[1], 1)))
		FailsWith(t, err, ca.BadPolicy, c[2])
	}
}

func TestDiff(t *testing.T) {
	before := Must(parse(good))(t)
	diff := func(source string) string { return fmt.Sprint(policyfile.Diff(before, Must(parse(source))(t))) }
	Equal(t, "a new layout", diff("# hello\n"+edit(t, "how: {ttl: 2m}", "how:\n      ttl: '2m'")), "[]")
	Equal(
		t,
		"a change",
		diff(edit(t, "ttl: 2m", "login: app")),
		"[{change grant invoices how.login: (unset) -> app; how.ttl: 2m -> (unset)}]",
	)
	Equal(t, "a new name", diff(strings.ReplaceAll(good, "billing-api", "billing")),
		"[{add destination billing hosts: [billing.internal]; kind: x509; port: 443} "+
			"{remove destination billing-api } {change grant invoices what: [billing-api] -> [billing]}]")
	first := good[strings.Index(good, "  - name: invoices"):strings.Index(good, "  - name: builds")]
	Equal(t, "a new order", diff(strings.Replace(edit(t, first, ""), "denials:", first+"denials:", 1)),
		"[{change grant builds its place in the order} {change grant invoices its place in the order}]")
	for _, bare := range []string{"{note: {}}", "{note: }"} {
		Equal(
			t,
			"a parameter with no rule",
			diff(edit(t, "how: {ttl: 2m}", "how: {ttl: 2m}\n    params: "+bare)),
			"[{change grant invoices params.note: (unset) -> {}}]",
		)
	}
	Equal(t, "changes in the first policy", len(policyfile.Diff(&policy.Policy{}, before)), 7)
}

func FuzzParse(f *testing.F) {
	f.Add(good)
	f.Add(strings.Replace(good, "how: {login: deploy}", `when: {days: [sat], hours: 22:00-06:00, zone: Asia/Kolkata}
    params: {n: {type: int, assert: 'value < int(session.anchors.cap)'}, u: {bind: session.agent}}
    how: {login: 'a-{{u}}', command: 'run --n={{n}}', quota: 2}`, 1))
	f.Add("agents: {&a a: , *a : }\ngrants: [{name: g, who: *a, what: ~, how: [1]}]")
	before := Must(parse(good))(f)
	f.Fuzz(func(t *testing.T, source string) {
		p, err := parse(source)
		if err != nil {
			FailsWith(t, err, ca.BadPolicy, "p.yaml")
			return
		}
		policyfile.Diff(before, p)
		Equal(t, "changes from itself", len(policyfile.Diff(p, p)), 0)
		for _, g := range p.Grants {
			if len(g.Who) == 0 || len(g.What) == 0 || g.TTL < policy.MinTTL || g.TTL > policy.MaxTTL {
				t.Fatalf("a grant without bounds: %+v", g)
			}
			for name := range g.What {
				if !protocol.ValidName(name) || p.Destinations[name].Kind == pki.SSH && g.Login == nil {
					t.Fatalf("a grant for %q: %+v", name, g)
				}
			}
		}
	})
}

func TestRequirementsInACircleAreALoadError(t *testing.T) {
	chained := edit(t, "how: {ttl: 2m}", "requires: [build-host]")
	Must(parse(chained))(t)
	_, err := parse(strings.Replace(chained, "how: {login", "requires: [billing-api]\n    how: {login", 1))
	Fails(t, err, "grant invoices can never be reached", "grant builds can never be reached")
}

func TestOnlyTheCertificatesOfAServerCAAreKept(t *testing.T) {
	server := NewServerCert(t, Dir(t))
	source := []byte(edit(t, "port: 443", "server_ca: ca.pem"))
	cert := Read(t, server.CertFile)
	bundle := "\ufeff" + strings.ReplaceAll(Read(t, server.KeyFile)+cert, "\n", "\r\n")
	p := Must(policyfile.Stored(source, map[string]string{"ca.pem": bundle}))(t)
	Equal(t, "what agents get", p.Destinations["billing-api"].ServerCA, cert)
	Equal(t, "what is stored", p.Files["ca.pem"], cert)
	damagedFiles := []string{"", Read(t, server.KeyFile), cert + cert[:200], strings.Replace(cert, "MI", "XX", 1)}
	for _, damaged := range damagedFiles {
		_, err := policyfile.Stored(source, map[string]string{"ca.pem": damaged})
		Fails(t, err, "no PEM certificate, or a damaged one")
	}
	next := Must(policyfile.Stored(source, map[string]string{"ca.pem": Read(t, NewServerCert(t, Dir(t)).CertFile)}))(t)
	Contains(t, fmt.Sprint(policyfile.Diff(p, next)), "change destination billing-api server_ca: ca.pem (sha256:")
}
