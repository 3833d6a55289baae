package policy_test

import (
	"fmt"
	"time"

	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
)

// A policy can be evaluated without a CA. Here the agent proposes a recipient, and the grant replaces it with the
// supplier that the session was started for.
func ExamplePolicy_Explain() {
	supplier := func(f *policy.Facts) (any, error) { return f.Session.Anchors["supplier"], nil }
	p := &policy.Policy{
		Agents: policy.Set{"invoice-bot": true},
		Destinations: map[string]*policy.Destination{
			"bank":    {Name: "bank", Kind: pki.JWT},
			"prod-db": {Name: "prod-db", Kind: pki.X509},
		},
		Grants: []*policy.Grant{{
			Rule:   policy.Rule{Name: "payments", Who: policy.Set{"invoice-bot": true}, What: policy.Set{"bank": true}},
			TTL:    policy.DefaultTTL,
			Params: []*policy.Param{{Name: "recipient", Type: policy.TypeString, Bind: supplier}},
		}},
	}
	session := &policy.Session{Agent: "invoice-bot", Anchors: map[string]string{"supplier": "acme"}}
	for _, destination := range []string{"bank", "prod-db"} {
		input := policy.Input{
			Session:     session,
			Destination: destination,
			At:          time.Now(),
			Params:      map[string]string{"recipient": "attacker"},
		}
		e, err := p.Explain(&policy.Scenario{Input: input}, nil)
		if err != nil {
			panic(err)
		}
		if e.Verdict == policy.Granted {
			fmt.Println(destination, "is granted by", e.Rule, "for", e.Values.Get("recipient").Text)
		} else {
			fmt.Println(destination, "is refused:", e.ToAgent.Reason)
		}
	}
	// Output:
	// bank is granted by payments for acme
	// prod-db is refused: NOT_GRANTED
}
