package policy

import (
	"fmt"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

// A Workload lets a pod or a CI run enrol as an agent with its own OIDC token.
type Workload struct {
	Identity

	// Agent is the name of the agent that the workload enrols as.
	Agent string
	// Instance lists the claims that tell one run of the workload from another.
	Instance []string
	// Anchors maps each of the session's anchors to the claim that gives its value.
	Anchors map[string]string
	// TTL is the lifetime of the workload's sessions, or 0 for the default.
	TTL time.Duration
}

// Read returns the text that identifies the token's run, and the anchors for its session.
//
// The instance is a stored format, %q quoting included. The CA recognises by it a run that has already enrolled.
func (w *Workload) Read(token *IdentityToken) (instance string, anchors map[string]string, err error) {
	need := func(claim string) string {
		value := token.Text(claim)
		if value == "" || len(value) > MaxAnchorValue {
			err = ca.Errorf(ca.BearerInvalid,
				"the token lacks the claim %s, or it is not 1 to %d bytes of text", claim, MaxAnchorValue).
				WithHint("have an operator check `instance` and `anchors` of the workload in the policy")
		}
		return value
	}
	var parts []string
	for _, claim := range w.Instance {
		parts = append(parts, fmt.Sprintf("%s=%q", claim, need(claim)))
	}
	anchors = map[string]string{}
	for name, claim := range w.Anchors {
		anchors[name] = need(claim)
	}
	return strings.Join(parts, " "), anchors, err
}
