package policy_test

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func load(t TB, source string) *policy.Policy {
	t.Helper()
	return Must(policyfile.Stored([]byte(source), nil))(t)
}

// A plainRule is a grant or a denial in a form that a test can generate. Agents and destinations have names of one
// letter, so a string is a list of them.
type plainRule struct {
	Who, What, After, Requires string
	Day, From, To              int // These are a window in whole hours, if From and To differ.
	Zone, Where                string
	Why, Pin, Tripwire         bool
	Cap, Quota                 int // Cap is the highest value of the parameter n. Both are 0 if the rule has none.
}

type object = map[string]any

// render writes the rules as a policy file, in JSON, which is YAML too. The grants are named g0, g1 and so on.
func render(t TB, grants, denials []plainRule) []byte {
	t.Helper()
	x509 := object{"kind": "x509"}
	everything := object{"name": "all", "who": "c", "what": []string{"x", "y", "z"}}
	return Must(json.Marshal(object{
		"destinations": object{"x": x509, "y": x509, "z": x509},
		"agents":       object{"a": nil, "b": nil, "c": nil},
		"grants":       append([]object{everything}, renderRules("g", grants)...),
		"denials":      renderRules("d", denials),
	}))(t)
}

func renderRules(prefix string, rules []plainRule) (list []object) {
	for i, r := range rules {
		o := object{"name": prefix + strconv.Itoa(i)}
		set := func(key string, present bool, value any) {
			if present {
				o[key] = value
			}
		}
		lists := map[string]string{"who": r.Who, "what": r.What, "after": r.After, "requires": r.Requires}
		for key, names := range lists {
			set(key, names != "", strings.Split(names, ""))
		}
		// The agent c, which makes no requests, can meet every requirement, so the loader refuses none.
		set("who", r.Requires != "", strings.Split(r.Who+"c", ""))
		hours := fmt.Sprintf("%d:00-%d:00", r.From, r.To)
		set("when", r.From != r.To, object{"days": time.Weekday(r.Day).String(), "hours": hours, "zone": r.Zone})
		set("where", r.Where != "", r.Where)
		set("why", r.Why, "required")
		set("tripwire", r.Tripwire, true)
		n := object{"type": "int", "pin": r.Pin, "assert": fmt.Sprint("value <= ", r.Cap)}
		set("params", r.Cap > 0, object{"n": n})
		set("how", r.Quota > 0, object{"quota": r.Quota})
		list = append(list, o)
	}
	return list
}

// lintGrants loads the grants as a new policy, with all the checks that a stored policy skips.
func lintGrants(t TB, grants ...plainRule) error {
	t.Helper()
	_, err := policyfile.Parse("policy", render(t, grants, nil), policyfile.Options{})
	return err
}
