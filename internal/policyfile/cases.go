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

// RunCases asks p about each case of a file, and returns how many there are. Its
// error has a line for each that is ill-formed or that gets another answer.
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
		f := v.Fields("name!", "agent!", "destination!", "anchors", "params", "why", "at", "from", "issued", "holding", "pins", "expect!", "rule", "reason", "values", "login", "command")
		if s := scenario(p, f); file.Mistakes() == before {
			runCase(p, v, f, s)
		}
	}
	if err := file.Err(); err != nil {
		return 0, ca.Errorf(ca.BadPolicy, "%v", err)
	}
	return len(cases), nil
}

func texts(v yamlfile.Value) map[string]string {
	m := map[string]string{}
	for key, value := range v.Entries() {
		m[key.String()] = value.String()
	}
	return m
}

func scenario(p *policy.Policy, f yamlfile.Fields) *policy.Scenario {
	s := &policy.Scenario{Pins: texts(f["pins"]), Input: policy.Input{
		Session:     &policy.Session{ID: policy.ExampleSession, Agent: f["agent"].String(), Anchors: texts(f["anchors"])},
		Destination: f["destination"].String(), Why: f["why"].String(), Params: texts(f["params"]),
	}}
	// A mistyped name is refused, so its case would pass whatever the policy said.
	references(f["agent"], "agent", p.Agents)
	references(f["destination"], "destination", p.Destinations)
	for key, list := range map[string]*[]string{"issued": &s.Issued, "holding": &s.Holding} {
		for _, item := range f[key].List() {
			*list = append(*list, item.String())
		}
	}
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
	want := map[string]string{"expect": f["expect"].OneOf("answer", string(policy.Granted), string(policy.NeedsApproval), string(policy.Refused))}
	got := map[string]string{"expect": string(e.Verdict), "rule": e.Rule, "login": e.Login, "command": e.Command}
	answer := string(e.Verdict)
	if e.Rule != "" {
		answer += fmt.Sprintf(" by %s on line %d", e.Rule, e.Line)
	}
	if e.ToAgent != nil {
		got["reason"], answer = string(e.ToAgent.Reason), answer+": "+strings.TrimSuffix(e.ToAgent.Message+" ("+e.Detail+")", " ()")
	}
	want["rule"], want["login"], want["command"], want["reason"] = f["rule"].String(), f["login"].String(), f["command"].String(), strings.ToUpper(f["reason"].String())
	keys := []string{"expect", "rule", "reason", "login", "command"}
	for name, text := range texts(f["values"]) {
		keys, want["values."+name], got["values."+name] = append(keys, "values."+name), text, e.Values.Get(name).Text
	}
	for _, key := range keys {
		if want[key] != "" && want[key] != got[key] {
			v.Errorf("case %.200q fails: it has %s: %.200q, and the policy gives %.200q; it is %s", f["name"].String(), key, want[key], got[key], answer)
			return
		}
	}
}
