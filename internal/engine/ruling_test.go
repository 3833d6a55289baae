package engine_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// A plainRule is a grant or a denial as the reference reads it. Lists are of one letter each.
type plainRule struct {
	Who, What, After, Requires string
	Day, From, To              int // a window in whole hours, if From and To differ
	Zone, Where                string
	Why, Pin, Tripwire         bool
	Cap, Quota                 int
}

type plainRequest struct {
	Agent, Destination, Why, From string
	At                            time.Time
	N, Pinned                     int // 0 for none
	Trail                         []policy.TrailEntry
}

func (r plainRule) about(agent, destination string) bool {
	return (r.Who == "" || strings.Contains(r.Who, agent)) && (r.What == "" || strings.Contains(r.What, destination))
}

func (r plainRule) openAt(t time.Time) bool {
	zone, _ := time.LoadLocation(r.Zone)
	day, hour := int(t.In(zone).Weekday()), t.In(zone).Hour()
	if r.From <= r.To {
		return r.From == r.To || day == r.Day && r.From <= hour && hour < r.To
	}
	return day == r.Day && hour >= r.From || day == (r.Day+1)%7 && hour < r.To
}

// reference reads a policy from top to bottom, as its manual says to.
func reference(grants, denials []plainRule, q plainRequest) (grant int, granted, tripped bool) {
	had := func(names string, valid bool) bool {
		return slices.ContainsFunc(q.Trail, func(u policy.TrailEntry) bool {
			return (names == "" || strings.Contains(names, u.Destination)) && (!valid || u.Until.After(q.At))
		})
	}
	granted = true
	for _, d := range denials {
		if d.about(q.Agent, q.Destination) && (d.After == "" || had(d.After, false)) {
			granted, tripped = false, tripped || d.Tripwire
		}
		if d.about(q.Agent, "") && strings.Contains(d.After, q.Destination) && had(d.What, true) {
			granted = false
		}
	}
	grant = slices.IndexFunc(grants, func(g plainRule) bool {
		return g.about(q.Agent, q.Destination) && g.openAt(q.At) && (g.Where == "" || netip.MustParsePrefix(g.Where).Contains(netip.MustParseAddr(q.From)))
	})
	if grant < 0 {
		return grant, false, tripped
	}
	g, used := grants[grant], 0
	for _, u := range q.Trail {
		if u.Rule == "g"+strconv.Itoa(grant) {
			used += u.Count
		}
	}
	for _, name := range g.Requires {
		granted = granted && had(string(name), false)
	}
	return grant, granted && (!g.Why || q.Why != "") && (g.Cap == 0) == (q.N == 0) && q.N <= g.Cap &&
		(!g.Pin || g.Cap == 0 || q.Pinned == 0 || q.Pinned == q.N) && (g.Quota == 0 || used < g.Quota), tripped
}

// render writes the rules as a policy file, in JSON, which is YAML too.
func render(grants, denials []plainRule) []byte {
	type object = map[string]any
	list := func(prefix string, rules []plainRule) (list []object) {
		for i, r := range rules {
			o := object{"name": prefix + strconv.Itoa(i)}
			set := func(key string, on bool, value any) {
				if on {
					o[key] = value
				}
			}
			for key, names := range map[string]string{"who": r.Who, "what": r.What, "after": r.After, "requires": r.Requires} {
				set(key, names != "", strings.Split(names, ""))
			}
			// The agent c, which asks nothing, can meet every requirement, so none is a load error.
			set("who", r.Requires != "", strings.Split(r.Who+"c", ""))
			set("when", r.From != r.To, object{"days": time.Weekday(r.Day).String(), "hours": fmt.Sprintf("%d:00-%d:00", r.From, r.To), "zone": r.Zone})
			set("where", r.Where != "", r.Where)
			set("why", r.Why, "required")
			set("tripwire", r.Tripwire, true)
			set("params", r.Cap > 0, object{"n": object{"type": "int", "pin": r.Pin, "assert": fmt.Sprint("value <= ", r.Cap)}})
			set("how", r.Quota > 0, object{"quota": r.Quota})
			list = append(list, o)
		}
		return list
	}
	x509 := object{"kind": "x509"}
	all := append([]object{{"name": "all", "who": "c", "what": []string{"x", "y", "z"}}}, list("g", grants)...)
	//nolint:errchkjson // It holds only text and numbers.
	text, _ := json.Marshal(object{"destinations": object{"x": x509, "y": x509, "z": x509}, "agents": object{"a": nil, "b": nil, "c": nil}, "grants": all, "denials": list("d", denials)})
	return text
}

func TestDecisionsAgreeWithAPlainReading(t *testing.T) {
	t.Parallel()
	Seed(t)
	of := func(t *rapid.T, choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "") }
	upTo := func(t *rapid.T, n int) int { return rapid.IntRange(0, n).Draw(t, "") }
	grant := rapid.Custom(func(t *rapid.T) plainRule {
		g := plainRule{
			Who: of(t, "a", "b", "ab"), What: of(t, "x", "y", "z", "xy", "xyz"), Where: of(t, "", "", "10.0.0.0/8", "10.1.0.0/16"), Zone: of(t, "UTC", "Europe/Madrid"),
			Why: upTo(t, 3) == 3, Pin: upTo(t, 1) == 1, Cap: upTo(t, 2), Quota: upTo(t, 2),
		}
		if upTo(t, 1) == 1 {
			g.Day, g.From, g.To = 6*upTo(t, 1), upTo(t, 23), upTo(t, 23)
		}
		if required := of(t, "x", "y", "z"); !strings.Contains(g.What, required) {
			g.Requires = required
		}
		return g
	})
	denial := rapid.Custom(func(t *rapid.T) plainRule {
		return plainRule{Who: of(t, "", "a", "b"), What: of(t, "", "x", "y", "yz"), After: of(t, "x", "z", "xy", ""), Tripwire: upTo(t, 2) == 2}
	}).Filter(func(d plainRule) bool { return d.Who+d.What+d.After != "" })
	request := rapid.Custom(func(t *rapid.T) plainRequest {
		// The weekend on which Madrid's clocks go back.
		at := time.Date(2027, 10, 29, 20, 30, 0, 0, time.UTC).Add(time.Duration(upTo(t, 70)) * time.Hour)
		q := plainRequest{Agent: of(t, "a", "b"), Destination: of(t, "x", "y", "z", "w"), Why: of(t, "because", ""), From: of(t, "10.1.2.3", "10.2.0.1", "::1"), At: at, N: upTo(t, 2), Pinned: upTo(t, 2)}
		for range upTo(t, 2) {
			q.Trail = append(q.Trail, policy.TrailEntry{Destination: of(t, "x", "y", "z"), Rule: of(t, "g0", "g1"), Count: 1, Until: at.Add(time.Duration(2*upTo(t, 1)-1) * time.Minute)})
		}
		return q
	})
	ask := func(t *rapid.T, p *policy.Policy, q plainRequest) *policy.Explanation {
		s := &policy.Scenario{Input: policy.Input{Session: &policy.Session{Agent: q.Agent}, Destination: q.Destination, At: q.At, From: netip.MustParseAddr(q.From), Why: q.Why}}
		if q.N > 0 {
			s.Params = map[string]string{"n": strconv.Itoa(q.N)}
		}
		if q.Pinned > 0 {
			s.Pins = map[string]string{"n": strconv.Itoa(q.Pinned)}
		}
		return Must(p.Explain(s, &policy.Trail{Entries: q.Trail}))(t)
	}

	answers := map[ca.Reason]int{}
	rapid.Check(t, func(t *rapid.T) {
		var grants []plainRule
		denials, requests := rapid.SliceOfN(denial, 0, 2).Draw(t, "denials"), rapid.SliceOfN(request, 100, 100).Draw(t, "requests")
		for _, g := range rapid.SliceOfN(grant, 3, 8).Draw(t, "grants") {
			_, err := policyfile.Parse("policy", render(append(grants, g), nil), policyfile.Options{})
			if err == nil {
				grants = append(grants, g)
				continue
			}
			Fails(t, err, "can never be reached")
			for _, q := range requests {
				matched, _, _ := reference(append(grants, g), nil, q)
				Equal(t, "a grant that was called unreachable is reached", matched == len(grants), false)
			}
		}
		p, stricter := Must(policyfile.Stored(render(grants, denials), nil))(t), Must(policyfile.Stored(render(grants, append(denials, denial.Draw(t, "added"))), nil))(t)
		for _, q := range requests {
			matched, granted, tripped := reference(grants, denials, q)
			got, then := ask(t, p, q), ask(t, stricter, q)
			if (got.Verdict == policy.Granted) != granted || got.Tripwire != tripped || granted && got.Rule != "g"+strconv.Itoa(matched) {
				t.Fatalf("%+v: got %+v, want grant %d, granted %t, tripped %t", q, got, matched, granted, tripped)
			}
			if !granted && then.Verdict == policy.Granted || tripped && !then.Tripwire {
				t.Fatalf("%+v: another denial turned %+v into %+v", q, got, then)
			}
			if got.ToAgent == nil {
				answers[""]++
			} else {
				answers[got.ToAgent.Reason]++
			}
		}
	})
	for _, reason := range []ca.Reason{"", ca.NotGranted, ca.OutOfOrder, ca.WhyRequired, ca.ParamRefused, ca.QuotaSpent} {
		Equal(t, fmt.Sprintf("%q came up", reason), answers[reason] > 0, true)
	}
}

func TestGrantsThatBetweenThemTakeEveryRequestLeaveNoneForALaterOne(t *testing.T) {
	t.Parallel()
	day, night, always := plainRule{Who: "a", What: "x", Day: 6, From: 6, To: 22}, plainRule{Who: "a", What: "x", Day: 6, From: 22, To: 6}, plainRule{Who: "a", What: "x"}
	evening := plainRule{Who: "a", What: "x", Day: 6, From: 20, To: 2, Where: "10.0.0.0/8"}
	for _, g := range []*plainRule{&day, &night, &evening} {
		g.Zone = "UTC"
	}
	_, err := policyfile.Parse("policy", render([]plainRule{day, night, evening}, nil), policyfile.Options{})
	Fails(t, err, "g2 can never be reached", "g0 or g1")
	Must(policyfile.Parse("policy", render([]plainRule{day, evening, night, always}, nil), policyfile.Options{}))(t)
}

func TestACredentialEndsWithItsWindow(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "")
	for _, c := range []struct {
		when, at string
		want     time.Duration // 0 for a refusal
	}{
		{`{days: fri, hours: "22:00-06:00"}`, "2030-01-04T23:30:00Z", time.Hour},
		{`{days: fri, hours: "22:00-06:00"}`, "2030-01-05T05:58:00Z", 2 * time.Minute}, // Saturday, in Friday's window.
		{`{days: fri, hours: "22:00-06:00"}`, "2030-01-05T06:00:00Z", 0},
		{`{days: fri, hours: "22:00-06:00"}`, "2030-01-11T05:00:00Z", 0},
		{`{days: [sat, sun]}`, "2030-01-12T23:30:00Z", time.Hour}, // One day runs into the next, and one week too.
		{`{days: [sat, sun]}`, "2030-01-13T23:30:00Z", 30 * time.Minute},
		{`{hours: "09:00-17:00", zone: Asia/Kolkata}`, "2030-01-14T11:29:59.5Z", 0},
		{`{hours: "01:00-02:30", zone: Europe/Madrid}`, "2030-03-31T00:50:00Z", 10 * time.Minute}, // At 02:00 it is 03:00.
		{`{hours: "08:00-20:00", zone: Europe/Madrid}`, "2030-03-31T06:00:00Z", time.Hour},
		{`{hours: "02:30-04:00", zone: Europe/Madrid}`, "2030-10-27T00:45:00Z", 15 * time.Minute}, // At 03:00 it is 02:00.
		{`{hours: "08:00-20:00", zone: Europe/Madrid}`, "2030-10-27T06:30:00Z", 0},
	} {
		f.clock.Store(Must(time.Parse(time.RFC3339, c.at))(t).UnixNano())
		Check(t, f.apply("{destinations: {host: {kind: ssh}}, agents: {bot: }, grants: [{name: g, who: bot, what: host, how: {ttl: 1h, login: a}, when: "+c.when+"}]}"))
		cred, err := f.issue(f.agent("bot", 0), engine.Request{Destination: "host"})
		if c.want == 0 {
			FailsWith(t, err, ca.NotGranted, "at this time")
		} else {
			Equal(t, c.at, time.Unix(int64(sshOf(t, Must(cred, err)(t)).ValidBefore), 0).Sub(f.now()), c.want)
		}
	}
}
