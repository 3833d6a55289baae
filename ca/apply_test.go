package ca_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mayfly-ca/mayfly/ca"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestWithNoPolicyTheCAIsNotReady(t *testing.T) {
	f := newFixture(t, "")
	h := f.Health()
	Equal(t, "ready or serving", h.Ready || h.Serving, false)
	FailsWith(t, h.Problems[0], ca.NoPolicy)
	_, err := f.start(f.operator, "bot", nil, 0)
	FailsWith(t, err, ca.NoPolicy)
}

func TestRootsLastAsLongAsTheirDestination(t *testing.T) {
	f := newFixture(t, basePolicy)
	bot, roots := f.agent("bot", 0), f.trust("api")
	old := Must(f.issue(bot, ca.Request{Destination: "api"}))(t)
	Check(t, f.apply(basePolicy+"# changed\n"))
	replica := f.replica()
	Equal(t, "roots after a change and a restart", replica.trust("api"), roots)
	Equal(t, "the CA's own root after a restart", string(replica.ServerCertificate().Certificate[1]), string(f.ServerCertificate().Certificate[1]))

	FailsWith(t, f.apply(strings.Replace(basePolicy, "ungranted: {kind: x509}", "ungranted: {kind: ssh}", 1)), ca.BadPolicy, "a kind never changes")
	without := strings.NewReplacer("  api: {kind: x509}\n", "", "api, ", "").Replace(basePolicy)
	FailsWith(t, f.apply(without), ca.RemovalUnconfirmed, "api")
	FailsWith(t, f.apply(without, "edge"), ca.RemovalUnconfirmed, "api")
	Check(t, f.try(bot, "api"))
	Check(t, f.apply(without, "api"))
	FailsWith(t, f.try(bot, "api"), ca.NotGranted)

	Check(t, f.apply(basePolicy))
	if f.verify(old, "api") == nil {
		t.Fatal("a destination that came back trusts its old root")
	}
	// The replica has seen none of this, and still holds an issuer under the old root.
	Check(t, f.verify(Must(replica.issue(bot, ca.Request{Destination: "api"}))(t), "api"))
}

func TestAFailedApplyLeavesTheOldPolicy(t *testing.T) {
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	next := strings.NewReplacer("destinations:", "destinations:\n  new: {kind: x509}", "[api, ", "[new, ").Replace(basePolicy)
	for reason, fault := range map[ca.Reason]interface{ Store(on bool) }{ca.KeysUnavailable: &f.keys.down, ca.StoreUnavailable: &f.store.lose} {
		fault.Store(true)
		FailsWith(t, f.apply(next), reason)
		fault.Store(false)
		Check(t, f.try(bot, "api"))
	}
	Check(t, f.apply(next))
	Check(t, f.apply(next))
	Check(t, f.try(bot, "new"))
	Equal(t, "the version that a record names", f.records(ca.RecordFilter{})[0].PolicyVersion, 2)
}

// The index must agree with reading the policy from top to bottom.
func TestMatchingAgreesWithAPlainReading(t *testing.T) {
	Seed(t)
	names := []string{"a", "b", "c", "d"}
	some := rapid.Map(rapid.SliceOfN(rapid.SampledFrom(names), 1, 4), func(list []string) ca.Set {
		set := ca.Set{}
		for _, name := range list {
			set[name] = true
		}
		return set
	})
	someOrAll := rapid.OneOf(some, some, rapid.Just[ca.Set](nil))
	rapid.Check(t, func(t *rapid.T) {
		p := &ca.Policy{}
		for i := range rapid.IntRange(0, 8).Draw(t, "grants") {
			p.Grants = append(p.Grants, &ca.Grant{Rule: ca.Rule{Name: fmt.Sprint(i), Who: some.Draw(t, "who"), What: some.Draw(t, "what")}})
		}
		for range rapid.IntRange(0, 2).Draw(t, "denials") {
			p.Denials = append(p.Denials, &ca.Denial{Rule: ca.Rule{Who: someOrAll.Draw(t, "who"), What: someOrAll.Draw(t, "what")}})
		}
		reached := map[*ca.Grant]bool{}
		for _, who := range names {
			for _, what := range names {
				var want *ca.Grant
				if i := slices.IndexFunc(p.Grants, func(g *ca.Grant) bool { return g.Who[who] && g.What[what] }); i >= 0 {
					want = p.Grants[i]
					reached[want] = true
				}
				if slices.ContainsFunc(p.Denials, func(d *ca.Denial) bool { return (d.Who == nil || d.Who[who]) && (d.What == nil || d.What[what]) }) {
					want = nil
				}
				if got := p.GrantFor(who, what); got != want {
					t.Fatalf("%s to %s: got %v, want %v", who, what, got, want)
				}
			}
		}
		for _, g := range p.Grants {
			if (p.ShadowedBy(g) == nil) != reached[g] {
				t.Fatalf("grant %s: shadowed by %v, reached %t", g.Name, p.ShadowedBy(g), reached[g])
			}
		}
	})
}
