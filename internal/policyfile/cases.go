package policyfile

import (
	"cmp"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/plumbing/yamlfile"
)

// CasesFiles returns where the example cases of a policy may be kept: policy.test.yaml or .yml for policy.yaml.
func CasesFiles(policyFile string) []string {
	stem := strings.TrimSuffix(policyFile, filepath.Ext(policyFile))
	return []string{stem + ".test.yaml", stem + ".test.yml"}
}

// RunCases evaluates each case of a file against p, and returns the number of cases. Its error has a line for each
// case that is malformed or that does not get the answer it expects.
func RunCases(p *policy.Policy, name string, source []byte) (int, error) {
	file, top, err := yamlfile.Parse(name, source)
	if err != nil {
		return 0, ca.Errorf(ca.BadPolicy, "%v", err)
	}
	list := top.Fields("cases!")["cases"]
	if list.Empty() {
		list.Errorf("this list is empty; add a case, or remove the file")
	}
	cases := list.List()
	for _, v := range cases {
		before := file.Mistakes()
		f := v.Fields(
			"name!", "agent!", "destination!", "anchors", "params", "why", "at", "from", "issued", "holding", "pins",
			"expect!", "rule", "reason", "values", "login", "command",
		)
		if s := scenario(p, f); file.Mistakes() == before {
			runCase(p, v, f, s)
		}
	}
	if err := file.Err(); err != nil {
		return 0, ca.Errorf(ca.BadPolicy, "%v", err)
	}
	return len(cases), nil
}

func stringList(v yamlfile.Value) (list []string) {
	for _, item := range v.List() {
		list = append(list, item.String())
	}
	return list
}

func stringMap(v yamlfile.Value) map[string]string {
	m := map[string]string{}
	for key, value := range v.Entries() {
		m[key.String()] = value.String()
	}
	return m
}

func scenario(p *policy.Policy, f yamlfile.Fields) *policy.Scenario {
	s := &policy.Scenario{
		Pins: stringMap(f["pins"]),
		Input: policy.Input{
			Session: &policy.Session{
				ID:      policy.ExampleSession,
				Agent:   f["agent"].String(),
				Anchors: stringMap(f["anchors"]),
			},
			Destination: f["destination"].String(),
			Why:         f["why"].String(),
			Params:      stringMap(f["params"]),
		},
		Issued:  stringList(f["issued"]),
		Holding: stringList(f["holding"]),
	}
	// Any policy refuses a mistyped name, so a case that expects a refusal would pass without testing anything.
	references(f["agent"], "agent", p.Agents)
	references(f["destination"], "destination", p.Destinations)
	var err error
	if s.At, err = time.Parse(time.RFC3339, cmp.Or(f["at"].String(), "2000-01-01T00:00:00Z")); err != nil {
		f["at"].Errorf("this is not a time; write one with its zone, such as 2027-01-31T09:00:00+01:00")
	}
	if s.From, err = netip.ParseAddr(f["from"].String()); err != nil {
		f["from"].Errorf("this is not an address; write one such as 10.1.2.3")
	}
	return s
}

func runCase(p *policy.Policy, v yamlfile.Value, f yamlfile.Fields, s *policy.Scenario) {
	e, err := p.Explain(s, nil)
	if err != nil {
		v.Errorf("%v", err)
		return
	}
	if e.TimeMatters && !f["at"].Present() {
		v.Errorf("the answer depends on the time; give this case one, as in at: 2027-01-31T09:00:00Z")
		return
	}
	if e.PlaceMatters && !f["from"].Present() {
		v.Errorf("the answer depends on the address; give this case one, as in from: 10.1.2.3")
		return
	}
	for _, c := range comparisons(f, e) {
		if c.want != "" && c.want != c.got {
			v.Errorf("case %.200q fails: it has %s: %.200q, and the policy gives %.200q; it is %s",
				f["name"].String(), c.key, c.want, c.got, describeAnswer(e))
			return
		}
	}
}

// A comparison is what a case expects under one key, and what the policy gave. An empty want accepts anything.
type comparison struct{ key, want, got string }

func comparisons(f yamlfile.Fields, e *policy.Explanation) []comparison {
	verdict := f["expect"].OneOf("answer", string(policy.Granted), string(policy.NeedsApproval), string(policy.Refused))
	var reason ca.Reason
	if e.ToAgent != nil {
		reason = e.ToAgent.Reason
	}
	list := []comparison{
		{"expect", verdict, string(e.Verdict)},
		{"rule", f["rule"].String(), e.Rule},
		{"reason", strings.ToUpper(f["reason"].String()), string(reason)},
		{"login", f["login"].String(), e.Login},
		{"command", f["command"].String(), e.Command},
	}
	for name, text := range stringMap(f["values"]) {
		list = append(list, comparison{"values." + name, text, e.Values.Get(name).Text})
	}
	return list
}

func describeAnswer(e *policy.Explanation) string {
	answer := string(e.Verdict)
	if e.Rule != "" {
		answer += fmt.Sprintf(" by %s on line %d", e.Rule, e.Line)
	}
	if e.ToAgent != nil {
		answer += ": " + e.ToAgent.Message
	}
	if e.Detail != "" {
		answer += " (" + e.Detail + ")"
	}
	return answer
}
