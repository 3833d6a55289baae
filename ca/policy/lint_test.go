package policy_test

import (
	"testing"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestGrantsThatBetweenThemTakeEveryRequestLeaveNoneForALaterOne(t *testing.T) {
	t.Parallel()
	day := plainRule{Who: "a", What: "x", Zone: "UTC", Day: 6, From: 6, To: 22}
	night := plainRule{Who: "a", What: "x", Zone: "UTC", Day: 6, From: 22, To: 6}
	evening := plainRule{Who: "a", What: "x", Zone: "UTC", Day: 6, From: 20, To: 2, Where: "10.0.0.0/8"}
	always := plainRule{Who: "a", What: "x"}
	Fails(t, lintGrants(t, day, night, evening), "g2 can never be reached", "g0 or g1")
	Check(t, lintGrants(t, day, evening, night, always))
}
