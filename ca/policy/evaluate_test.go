package policy_test

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// A plainRequest is a request in a form that a test can generate.
type plainRequest struct {
	Agent, Destination, Why, From string
	At                            time.Time
	N, Pinned                     int // These are the proposed and the pinned value of the parameter n, or 0 for none.
	Trail                         []policy.TrailEntry
}

// had reports whether the session was issued a credential for one of the destinations, or for any if none is named.
func (q plainRequest) had(destinations string) bool {
	return slices.ContainsFunc(q.Trail, func(e policy.TrailEntry) bool { return names(destinations, e.Destination) })
}

// holds is like had, but counts only the credentials that have not expired.
func (q plainRequest) holds(destinations string) bool {
	return slices.ContainsFunc(q.Trail, func(e policy.TrailEntry) bool {
		return names(destinations, e.Destination) && e.Until.After(q.At)
	})
}

// names reports whether a rule's list includes a name. An empty list includes every name.
func names(list, name string) bool { return list == "" || strings.Contains(list, name) }

func (r plainRule) openAt(t time.Time) bool {
	if r.From == r.To {
		return true
	}
	zone, _ := time.LoadLocation(r.Zone)
	day, hour := int(t.In(zone).Weekday()), t.In(zone).Hour()
	if r.From < r.To {
		return day == r.Day && r.From <= hour && hour < r.To
	}
	return day == r.Day && hour >= r.From || day == (r.Day+1)%7 && hour < r.To
}

func (r plainRule) matches(q plainRequest) bool {
	inNetwork := r.Where == "" || netip.MustParsePrefix(r.Where).Contains(netip.MustParseAddr(q.From))
	return names(r.Who, q.Agent) && names(r.What, q.Destination) && r.openAt(q.At) && inNetwork
}

// allows reports whether a request meets the conditions of the grant that it matched, which has the given name.
func (r plainRule) allows(q plainRequest, name string) bool {
	used := 0
	for _, entry := range q.Trail {
		if entry.Rule == name {
			used += entry.Count
		}
	}
	inOrder := r.Requires == "" || q.had(r.Requires)
	explained := !r.Why || q.Why != ""
	valueFits := (r.Cap == 0) == (q.N == 0) && q.N <= r.Cap
	keepsPin := !r.Pin || r.Cap == 0 || q.Pinned == 0 || q.Pinned == q.N
	withinQuota := r.Quota == 0 || used < r.Quota
	return inOrder && explained && valueFits && keepsPin && withinQuota
}

type decision struct {
	Grant    string // Grant is the name of the grant that allows the request, or "" for a refusal.
	Tripwire bool
}

// reference reads a policy from top to bottom as docs/policy.md describes, and shares no code with the evaluator.
func reference(grants, denials []plainRule, q plainRequest) (d decision) {
	denied := false
	for _, denial := range denials {
		if !names(denial.Who, q.Agent) {
			continue
		}
		if names(denial.What, q.Destination) && (denial.After == "" || q.had(denial.After)) {
			denied = true
			d.Tripwire = d.Tripwire || denial.Tripwire
		}
		// A denial with `after` also works in reverse.
		if strings.Contains(denial.After, q.Destination) && q.holds(denial.What) {
			denied = true
		}
	}
	first := firstMatch(grants, q)
	if name := "g" + strconv.Itoa(first); !denied && first >= 0 && grants[first].allows(q, name) {
		d.Grant = name
	}
	return d
}

func firstMatch(grants []plainRule, q plainRequest) int {
	return slices.IndexFunc(grants, func(g plainRule) bool { return g.matches(q) })
}

// evaluate returns the real evaluator's decision, and the reason if that is a refusal.
func evaluate(t TB, p *policy.Policy, q plainRequest) (decision, ca.Reason) {
	s := &policy.Scenario{Input: policy.Input{
		Session:     &policy.Session{Agent: q.Agent},
		Destination: q.Destination,
		At:          q.At,
		From:        netip.MustParseAddr(q.From),
		Why:         q.Why,
	}}
	if q.N > 0 {
		s.Params = map[string]string{"n": strconv.Itoa(q.N)}
	}
	if q.Pinned > 0 {
		s.Pins = map[string]string{"n": strconv.Itoa(q.Pinned)}
	}
	e := Must(p.Explain(s, &policy.Trail{Entries: q.Trail}))(t)
	if e.Verdict == policy.Granted {
		return decision{Grant: e.Rule, Tripwire: e.Tripwire}, ""
	}
	return decision{Tripwire: e.Tripwire}, e.ToAgent.Reason
}

func oneOf(t *rapid.T, choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "") }
func upTo(t *rapid.T, n int) int                 { return rapid.IntRange(0, n).Draw(t, "") }

func drawGrant(t *rapid.T) plainRule {
	g := plainRule{
		Who:   oneOf(t, "a", "b", "ab"),
		What:  oneOf(t, "x", "y", "z", "xy", "xyz"),
		Where: oneOf(t, "", "", "10.0.0.0/8", "10.1.0.0/16"),
		Zone:  oneOf(t, "UTC", "Europe/Madrid"),
		Why:   upTo(t, 3) == 3,
		Pin:   upTo(t, 1) == 1,
		Cap:   upTo(t, 2),
		Quota: upTo(t, 2),
	}
	if upTo(t, 1) == 1 {
		g.Day = 6 * upTo(t, 1)
		g.From, g.To = upTo(t, 23), upTo(t, 23)
	}
	if required := oneOf(t, "x", "y", "z"); !strings.Contains(g.What, required) {
		g.Requires = required
	}
	return g
}

func drawDenial(t *rapid.T) plainRule {
	return plainRule{
		Who:      oneOf(t, "", "a", "b"),
		What:     oneOf(t, "", "x", "y", "yz"),
		After:    oneOf(t, "x", "z", "xy", ""),
		Tripwire: upTo(t, 2) == 2,
	}
}

func drawRequest(t *rapid.T) plainRequest {
	// This is the weekend on which Madrid's clocks go back.
	at := time.Date(2027, 10, 29, 20, 30, 0, 0, time.UTC).Add(time.Duration(upTo(t, 70)) * time.Hour)
	q := plainRequest{
		Agent:       oneOf(t, "a", "b"),
		Destination: oneOf(t, "x", "y", "z", "w"),
		Why:         oneOf(t, "because", ""),
		From:        oneOf(t, "10.1.2.3", "10.2.0.1", "::1"),
		At:          at,
		N:           upTo(t, 2),
		Pinned:      upTo(t, 2),
	}
	for range upTo(t, 2) {
		q.Trail = append(q.Trail, policy.TrailEntry{
			Destination: oneOf(t, "x", "y", "z"),
			Rule:        oneOf(t, "g0", "g1"),
			Count:       1,
			Until:       at.Add(time.Duration(2*upTo(t, 1)-1) * time.Minute),
		})
	}
	return q
}

// keepReachable drops the grants that the linter calls unreachable, and checks that no request would reach them.
func keepReachable(t *rapid.T, candidates []plainRule, requests []plainRequest) (grants []plainRule) {
	for _, g := range candidates {
		extended := append(slices.Clone(grants), g)
		err := lintGrants(t, extended...)
		if err == nil {
			grants = extended
			continue
		}
		Fails(t, err, "can never be reached")
		for _, q := range requests {
			if firstMatch(extended, q) == len(grants) {
				t.Fatalf("%+v reaches %+v, which the linter called unreachable", q, g)
			}
		}
	}
	return grants
}

func TestDecisionsAgreeWithAPlainReading(t *testing.T) {
	t.Parallel()
	Seed(t)
	denial := rapid.Custom(drawDenial).Filter(func(d plainRule) bool { return d.Who+d.What+d.After != "" })
	answers := map[ca.Reason]int{}
	rapid.Check(t, func(t *rapid.T) {
		denials := rapid.SliceOfN(denial, 0, 2).Draw(t, "denials")
		requests := rapid.SliceOfN(rapid.Custom(drawRequest), 100, 100).Draw(t, "requests")
		grants := keepReachable(t, rapid.SliceOfN(rapid.Custom(drawGrant), 3, 8).Draw(t, "grants"), requests)
		p := load(t, string(render(t, grants, denials)))
		stricter := load(t, string(render(t, grants, append(denials, denial.Draw(t, "added")))))
		for _, q := range requests {
			got, reason := evaluate(t, p, q)
			answers[reason]++
			if want := reference(grants, denials, q); got != want {
				t.Fatalf("%+v: got %+v, want %+v", q, got, want)
			}
			then, _ := evaluate(t, stricter, q)
			opened := got.Grant == "" && then.Grant != ""
			disarmed := got.Tripwire && !then.Tripwire
			if opened || disarmed {
				t.Fatalf("%+v: another denial changed %+v into %+v", q, got, then)
			}
		}
	})
	expected := []ca.Reason{"", ca.NotGranted, ca.OutOfOrder, ca.WhyRequired, ca.ParamRefused, ca.QuotaSpent}
	for _, reason := range expected {
		if answers[reason] == 0 {
			t.Errorf("no request got the answer %q; the answers were %v", reason, answers)
		}
	}
}
