package policyfile_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// repeat joins n copies of format, in which each # stands for the copy's number.
func repeat(n int, format string) string {
	var text strings.Builder
	for i := range n {
		text.WriteString(strings.ReplaceAll(format, "#", fmt.Sprint(i)))
	}
	return text.String()
}

// withNames starts a policy in which *agents and *destinations stand for all of those.
// Its first grant covers one pair.
func withNames(agents, destinations int) string {
	return "agents: {first: {}, " + repeat(agents, "a#: {}, ") + "}\n" +
		"destinations: {first: {kind: x509}, " + repeat(destinations, "d#: {kind: x509}, ") + "}\n" +
		"denials: [{name: lists, who: &agents [" + repeat(agents, "a#, ") + "], " +
		"what: &destinations [" + repeat(destinations, "d#, ") + "]}]\n" +
		"grants:\n- {name: first, who: first, what: first}\n"
}

// withAssertions returns a policy with n grants, each of which asserts the expression with its own number for #.
func withAssertions(n int, expression string) string {
	return withNames(n, 1) + repeat(n, "- {name: g#, who: a#, what: d0, params: {p: {assert: \""+expression+"\"}}}\n")
}

// A largePolicy is within the size limit, and is slow to check unless the loader takes care.
type largePolicy struct {
	name, source string
	refusal      string // It is "" for a valid policy.
}

const everyPair = "who: *agents, what: *destinations"

// withDistinctNames gives each agent and each destination a grant of its own, so that no two are alike.
func withDistinctNames() string {
	return withNames(5000, 1000) + repeat(5000, "- {name: own-a#, who: a#, what: first}\n") +
		repeat(1000, "- {name: own-d#, who: first, what: d#}\n")
}

// slowestPolicies take the longest to reach a limit on work, so only the benchmark has them.
func slowestPolicies() []largePolicy {
	return []largePolicy{
		{
			name:   "many slow classes",
			source: withAssertions(800, "value.matches('(?i)#"+repeat(40, "[B-\U0001e900]")+"')"),
		},
		{name: "many long expressions", source: withAssertions(900, "# in ["+repeat(2000, "1,")+"1]")},
		{name: "distinct shadowed grants", source: withDistinctNames() + repeat(31, "- {name: g#, "+everyPair+"}\n")},
	}
}

func largePolicies() []largePolicy {
	chain := func(n int, link string) string { return withAssertions(1, "[1]"+repeat(n, link)+".size() > 0") }
	return []largePolicy{
		{"types that double", chain(22, ".map(x,{x:x})"), "maps whose keys"},
		{"types that double by inference", withAssertions(1,
			repeat(9, "[].all(v#,")+"v0=={v1:v1}&&v1=={v2:v2}&&v2=={v3:v3}&&v3=={v4:v4}&&v4=={v5:v5}"+repeat(9, ")")),
			"maps whose keys"},
		{"deep types", chain(240, ".map(x,[x])"), "nests more than"},
		{"deep literals", withAssertions(1, repeat(240, "[")+repeat(240, "]")+".size() > 0"), "nests more than"},
		{"values that multiply", chain(8, ".map(x,["+repeat(40, "x,")+"x])"), "could build"},
		{"many slow patterns", withAssertions(20, "value.matches('#"+repeat(400, "a{1000}")+"')"), "too much work"},
		{"many usual expressions", withAssertions(3000, "value.matches('^t#/[a-z0-9.]{1,63}$') && value != 'a'"), ""},
		{
			"shadowed grants",
			withNames(5000, 1000) + repeat(31, "- {name: g#, "+everyPair+"}\n"),
			"g1 can never be reached",
		},
		{"a last grant for everything", withDistinctNames() + "- {name: rest, " + everyPair + "}\n", ""},
		{"requirements of many agents", withNames(20_000, 10_000) + "- {name: all, " + everyPair + "}\n" +
			"- {name: last, who: *agents, what: first, requires: *destinations}\n" +
			"- {name: never, who: first, what: d0, requires: d1}\n", "never can never be reached"},
		{"many networks", withNames(1, 1) +
			repeat(2, "- {name: g#, "+everyPair+", where: ["+repeat(9999, "'#::1', '#::2', '#::3', '#::4', ")+"]}\n"),
			"too much work"},
		{"a long text behind many aliases", "agents: {a: {platform_ids: [&a " + strings.Repeat("x", 2<<20) + ", " +
			repeat(400_000, "*a, ") + "]}}", "aliases expanded"},
		{"many unknown parameters", withNames(1, 1) + "- {name: g, " + everyPair + ", params: {" +
			repeat(32, strings.Repeat("p", 60)+"#: {}, ") + "}, how: {login: '" +
			repeat(40_000, "{{"+strings.Repeat("q", 70)+"}}") + "'}}", "has no parameter"},
		{"unknown names among many long ones", "agents: {" + repeat(50_000, strings.Repeat("a", 58)+"#: {}, ") + "}\n" +
			"denials: [{name: d, who: [" + repeat(20, strings.Repeat("b", 70)+"#, ") + "]}]", "unknown agent"},
	}
}

func TestAnyPolicyWithinTheSizeLimitIsCheckedOrRefused(t *testing.T) {
	for _, c := range largePolicies() {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			done := make(chan error, 1)
			go func() {
				_, err := parse(c.source)
				done <- err
			}()
			select {
			case err := <-done:
				if c.refusal == "" {
					Check(t, err)
				} else {
					FailsWith(t, err, ca.BadPolicy, c.refusal)
				}
			case <-time.After(4 * Patience):
				t.Fatal("the check does not end")
			}
		})
	}
}

func BenchmarkLargePolicies(b *testing.B) {
	for _, c := range append(largePolicies(), slowestPolicies()...) {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				_, _ = parse(c.source)
			}
		})
	}
}

func TestOneFileUnderManyNamesIsNotReadWithoutEnd(t *testing.T) {
	bundle := []byte(Read(t, NewServerCert(t, Dir(t)).CertFile) + strings.Repeat("\n", 500<<10))
	reads := 0
	read := func(string) ([]byte, error) {
		reads++
		return bundle, nil
	}
	source := "destinations:\n" + repeat(1000, "  d#: {kind: x509, server_ca: ca#.pem}\n")
	_, err := policyfile.Parse("p.yaml", []byte(source), policyfile.Options{ReadFile: read})
	FailsWith(t, err, ca.BadPolicy, "server_ca files")
	if reads > 100 {
		t.Errorf("the loader read %d files", reads)
	}
}

func TestAStoredPolicyIsNotLinted(t *testing.T) {
	for want, source := range map[string]string{
		"comes before it": edit(t, "denials:",
			"  - {name: late, who: invoice-bot, what: billing-api}\ndenials:"),
		"would refuse billing-api": edit(t, "how: {ttl: 2m}", "requires: [billing-api]"),
		"would hold at all times":  edit(t, "how: {ttl: 2m}", "when: {zone: UTC}"),
		"would refuse everything":  edit(t, "freeze\n    what: [build-host]", "freeze"),
		"break the circle":         withNames(1, 2) + "- {name: g, who: a0, what: d0, requires: d1}",
		// The first release had none of these limits.
		"maps whose keys": withAssertions(1, repeat(5, "value in {session.id: 1} || ")+"false"),
		"nests more than": withAssertions(1, repeat(40, "value in [session.id] || ")+"false"),
		"could build":     withAssertions(1, "[1]"+repeat(4, ".map(x,["+repeat(40, "x,")+"x])")+".size() > 0"),
		"aliases expanded": withNames(100, 1) + "- {name: g, who: first, what: d0, params: &p {p: {hint: " +
			strings.Repeat("x", 1<<20) + "}}}\n" + repeat(100, "- {name: g#, who: a#, what: d0, params: *p}\n"),
	} {
		_, err := parse(source)
		FailsWith(t, err, ca.BadPolicy, want)
		Must(policyfile.Stored([]byte(source), nil))(t)
	}
}

// To ignore one of these would grant more than the policy says.
func TestAStoredPolicyIsStillReadStrictly(t *testing.T) {
	for _, setting := range []string{"future: true", "where: []", "why: sometimes", "how: {command: ls}"} {
		_, err := policyfile.Stored([]byte(edit(t, "how: {ttl: 2m}", setting)), nil)
		FailsWith(t, err, ca.BadPolicy, "policy:12:")
	}
}
