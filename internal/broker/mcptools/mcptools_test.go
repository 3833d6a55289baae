package mcptools

import (
	"testing"
	"time"
)

// The TypeScript client gives up on a call after 60 seconds, and the model then gets none of the output.
func TestACallEndsBeforeItsClientGivesUp(t *testing.T) {
	ctx, cancel, _ := call{}.start(t.Context())
	defer cancel()
	if deadline, ok := ctx.Deadline(); !ok || time.Until(deadline) > 55*time.Second {
		t.Fatalf("by default a call may take %s", time.Until(deadline))
	}
}
