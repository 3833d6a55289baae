package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mayfly-ca/mayfly/ca/pki"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestADenialCutsOffWhatRequiresItsDestination(t *testing.T) {
	t.Parallel()
	p := load(t, `
destinations: {a: {kind: x509}, b: {kind: x509}, c: {kind: x509}}
agents: {bot: {}, intern: {}}
grants:
  - {name: third, who: [bot, intern], what: c, requires: b}
  - {name: second, who: [bot, intern], what: b, requires: a}
  - {name: first, who: [bot, intern], what: a}
denials:
  - {name: no-interns, who: intern, what: a}
`)
	var states []string
	for _, r := range p.Routes("", "", 0, 100) {
		states = append(states, r.Agent+">"+r.Destination.Name+" "+r.State())
	}
	Equal(t, "routes", strings.Join(states, ", "),
		"bot>a granted, bot>b granted, bot>c granted, intern>a denied, intern>b unreachable, intern>c unreachable")
}

func TestARouteTellsItsTerms(t *testing.T) {
	t.Parallel()
	p := load(t, `
destinations: {db: {kind: x509}, host: {kind: ssh}}
agents: {bot: {}}
approvers: {finance: {issuer: corp, claims: {groups: finance}}}
grants:
  - {name: data, who: bot, what: db}
  - name: by-day
    who: bot
    what: host
    when: {hours: "08:00-20:00"}
    where: [10.0.0.0/8]
    why: required
    requires: [db]
    params: {customer: {bind: session.anchors.customer}, order: {pin: true, assert: "value != ''"}, note: {}}
    how:
      ttl: 1m
      login: deploy
      command: "/bin/ship {{order}}"
      extensions: [permit-pty]
      source_address: [10.1.0.0/16]
      quota: 3
      confirm: [finance]
  - {name: else, who: bot, what: host, how: {login: guest}}
denials:
  - {name: trap, what: db, after: host, tripwire: true}
`)
	routes := p.Routes("", "", 0, 100)
	Equal(t, "a denial", fmt.Sprint(routes[0].Denials[0].Describe()), "[after host asking ends the session]")
	Equal(t, "the grant that is tried last", strings.Join(routes[1].Grants[1].Describe(pki.SSH), "; "),
		"lasts 5m; as guest")
	Contains(t, strings.Join(routes[1].Grants[0].Describe(pki.SSH), "; "),
		"lasts 1m; as deploy; runs only /bin/ship {{order}}; with permit-pty; logs in only from 10.1.0.0/16; on ",
		"08:00-20:00",
		"from 10.0.0.0/8; only after db; takes a reason; binds customer; "+
			"pins order; checks order; takes any note; 3 per session; if finance approves")
}
