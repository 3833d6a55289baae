package engine_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func withParams(grant string) string {
	return `
destinations: {host: {kind: ssh}}
agents: {bot: {rate_limit: 10000/s}}
grants:
  - name: g
    who: bot
    what: host
` + grant
}

func TestNoValueAddsAWordAnOptionOrAPrincipal(t *testing.T) {
	t.Parallel()
	f := newFixture(t, withParams(`
    params: {a: {assert: "true"}, b: {assert: "true"}, user: {assert: "value != 'root'"}}
    how: {login: "{{user}}", command: "printf %s: {{a}} --b={{ b }}"}`))
	bot := f.agent("bot", 0)
	ask := func(a, b, user string) (*engine.Credential, error) {
		return f.issue(bot, engine.Request{Destination: "host", Params: params{"a": a, "b": b, "user": user}})
	}
	Seed(t)
	piece := rapid.SampledFrom(strings.Fields(`' " \ ! $(id) ${HOME} * ~ ; & | # { } {{a}} - x é ` + "`id`"))
	hostile := rapid.Map(rapid.SliceOfN(piece, 1, 6), func(pieces []string) string {
		return strings.ReplaceAll(strings.Join(pieces, ""), "x", " ")
	})
	rapid.Check(t, func(t *rapid.T) {
		a, b := hostile.Draw(t, "a"), hostile.Draw(t, "b")
		cred, err := ask(a, b, "deploy")
		if a[0] == '-' || b[0] == '-' {
			FailsWith(t, err, ca.ParamRefused, "does not start with -")
			return
		}
		command := sshOf(f.t, Must(cred, err)(t)).CriticalOptions["force-command"]
		for _, shell := range []string{"sh", "bash"} {
			Equal(t, shell, Must(Run(exec.CommandContext(t.Context(), shell, "-c", command)))(t), a+":--b="+b+":")
		}
	})
	for _, user := range []string{
		"root", "deploy,root", "a b", "-l", "*", "", "root\n", "root\x00", "ro\u200bot", strings.Repeat("a", 64),
	} {
		_, err := ask("1", "2", user)
		FailsWith(t, err, ca.ParamRefused, "parameter user")
	}
	_, err := ask("1\nid", "2", "deploy")
	FailsWith(t, err, ca.ParamRefused, "on one line")
}

func TestAnExpressionThatFailsRefuses(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "")
	for _, rule := range []string{
		`{assert: "value != session.anchors.absent"}`,
		`{bind: session.anchors.absent}`,
		`{assert: "int(value) > 0"}`,
		// The next expression costs too much.
		`{assert: "value.split('').all(a, value.split('').all(b, value.split('').all(c, true)))"}`,
	} {
		Check(t, f.apply(withParams("    params: {p: "+rule+"}\n    how: {login: a}")))
		value := strings.Repeat("secret", 170)
		_, err := f.issue(f.agent("bot", 0), engine.Request{Destination: "host", Params: params{"p": value}})
		FailsWith(t, err, ca.ParamRefused, "cannot be checked")
		said := fmt.Sprint(err, f.records(ledger.RecordFilter{Outcome: ledger.Refused})[0])
		lacks(t, said, "secret", "absent") // Neither the value nor the expression is repeated.
	}
}
