package policy_test

import (
	"strings"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestAValuePassesOnlyIfItsRuleDoes(t *testing.T) {
	t.Parallel()
	p := load(t, `
destinations: {host: {kind: ssh}}
agents: {bot: {}}
grants:
  - name: g
    who: bot
    what: host
    params:
      n: {type: int, assert: "value <= params.most"}
      x: {type: double, assert: "!(value > 1)"}
      on: {type: bool}
      most: {bind: "2 + 3"}
    how: {login: a, command: "run {{n}} {{x}} {{on}} {{most}}"}`)
	// Each change is to a set of valid parameters. "name=value" sets a parameter, and "name" leaves it out.
	ask := func(change string) (command string, err error) {
		proposed := map[string]string{"n": "1", "x": "0.50", "on": "true"}
		if name, value, given := strings.Cut(change, "="); given {
			proposed[name] = value
		} else {
			delete(proposed, name)
		}
		session := &policy.Session{Agent: "bot"}
		evaluation := p.Evaluate(&policy.Input{Session: session, Destination: "host", At: time.Now(), Params: proposed})
		if refusal := evaluation.Decide(&policy.Trail{}); refusal != nil {
			return "", refusal.ToAgent
		}
		return evaluation.Command, nil
	}
	for change, want := range map[string]string{
		"n=+005":   "run '5' '0.5' 'true' '5'",
		"on=FALSE": "run '1' '0.5' 'false' '5'",
		"most=9":   "run '1' '0.5' 'true' '5'",
	} {
		Equal(t, change, Must(ask(change))(t), want)
	}
	for change, phrase := range map[string]string{
		"n=6":                  "outside what",
		"n=1.0":                "whole number",
		"n=0x1":                "whole number",
		"n=1_0":                "whole number",
		"n=-99999999999999999": "whole number",
		"n=":                   "whole number",
		"x=NaN":                "decimal number",
		"x=-Inf":               "decimal number",
		"x=1.5":                "outside what",
		"on=1":                 "true or false",
		"N=1":                  "give these and no others: n, x, on",
		"n":                    "n is missing",
	} {
		t.Run(change, func(t *testing.T) {
			_, err := ask(change)
			FailsWith(t, err, ca.ParamRefused, phrase)
		})
	}
}
