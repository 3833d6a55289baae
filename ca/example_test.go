package ca_test

import (
	"fmt"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

// A policy answers with no CA around it, by the code that answers real requests.
// The agent proposes a recipient, and the grant puts the session's own in its place.
func ExamplePolicy_Explain() {
	supplier := func(f *ca.Facts) (any, error) { return f.Session.Anchors["supplier"], nil }
	p := &ca.Policy{
		Agents:       ca.Set{"invoice-bot": true},
		Destinations: map[string]*ca.Destination{"bank": {Name: "bank", Kind: ca.JWT}, "prod-db": {Name: "prod-db", Kind: ca.X509}},
		Grants: []*ca.Grant{{
			Rule:   ca.Rule{Name: "payments", Who: ca.Set{"invoice-bot": true}, What: ca.Set{"bank": true}},
			TTL:    ca.DefaultTTL,
			Params: []*ca.Param{{Name: "recipient", Type: ca.String, Bind: supplier}},
		}},
	}
	session := &ca.SessionFacts{Agent: "invoice-bot", Anchors: map[string]string{"supplier": "acme"}}
	for _, destination := range []string{"bank", "prod-db"} {
		question := ca.Question{Session: session, Destination: destination, At: time.Now(), Params: map[string]string{"recipient": "attacker"}}
		e, err := p.Explain(&ca.Scenario{Question: question}, nil)
		if err != nil {
			panic(err)
		}
		if e.Verdict == ca.Granted {
			fmt.Println(destination, "is granted by", e.Rule, "for", e.Values.Get("recipient").Text)
		} else {
			fmt.Println(destination, "is refused:", e.Told.Reason)
		}
	}
	// Output:
	// bank is granted by payments for acme
	// prod-db is refused: NOT_GRANTED
}

// Programs switch on the reason, and show people the message and the hint.
func ExampleReasonOf() {
	_, err := ca.ParseToken("mftok_cut-short")
	err = fmt.Errorf("starting the sandbox: %w", err)
	fmt.Println(ca.ReasonOf(err), "-", ca.AsError(err).Message)
	// Output: TOKEN_INVALID - this is not a whole enrolment token
}
