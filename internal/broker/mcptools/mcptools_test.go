package mcptools

import (
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

// The TypeScript client gives up on a call after 60 seconds, and the model then gets none of the output.
func TestACallEndsBeforeItsClientGivesUp(t *testing.T) {
	ctx, cancel, _ := call{}.start(t.Context())
	defer cancel()
	if deadline, ok := ctx.Deadline(); !ok || time.Until(deadline) > 55*time.Second {
		t.Fatalf("by default a call may take %s", time.Until(deadline))
	}
}

func TestARefusalSaysHowToActOnItWithTheTools(t *testing.T) {
	for _, test := range []struct {
		reason     ca.Reason
		hint, want string
	}{
		{ca.WhyRequired, "say why", `WHY_REQUIRED: no; say why; put the reason in the argument "why"`},
		{ca.ParamRefused, "give n", `PARAM_REFUSED: no; give n; parameters go in the argument "params"`},
		{ca.NotGranted, "", "NOT_GRANTED: no; list_destinations lists what this session may reach, and how"},
		{ca.Revoked, "the policy says: --param x", "REVOKED: no; the policy says: --param x"},
	} {
		if got := describe(ca.Errorf(test.reason, "no").WithHint("%s", test.hint)).Error(); got != test.want {
			t.Errorf("got %q, want %q", got, test.want)
		}
	}
}
