package policy

import (
	"fmt"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

// A Workload lets an agent enrol with the token of its pod or its CI run.
type Workload struct {
	Identity

	Agent    string
	Instance []string          // the claims that tell one run from another
	Anchors  map[string]string // anchor → claim
	TTL      time.Duration     // of its sessions
}

// Read takes from a token which run it is of, and the session's anchors.
func (w *Workload) Read(token *IdentityToken) (instance string, anchors map[string]string, err error) {
	need := func(claim string) string {
		value := token.Text(claim)
		if value == "" || len(value) > MaxAnchorValue {
			err = ca.Errorf(ca.BearerInvalid, "the token lacks the claim %s, or it is not 1 to %d bytes of text", claim, MaxAnchorValue).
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
