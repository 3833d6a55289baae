package show

import (
	"cmp"
	"fmt"

	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func named(a *pb.Authority) *rotation.Authority {
	return &rotation.Authority{Purpose: rotation.Purpose(a.GetPurpose()), Destination: a.GetDestination()}
}

// Title says whose roots these are.
func Title(a *pb.Authority) string { return named(a).String() }

// NumberIn returns the number of the generation in that state, or 0.
func NumberIn(a *pb.Authority, state rotation.State) int32 {
	for _, g := range a.GetGenerations() {
		if rotation.State(g.GetState()) == state {
			return g.GetNumber()
		}
	}
	return 0
}

// NextStep says who takes a rotation on, and how. It is "" if there is none under way.
func NextStep(a *pb.Authority) string {
	name, command := a.GetDestination(), named(a).Command
	switch next, byHand := rotation.Step(a.GetNextStep()), a.GetWait().GetForOperator(); {
	case next == "":
		return ""
	case next == rotation.Activate && byHand && a.GetKind() == string(pki.JWT):
		return fmt.Sprintf("Give `mayfly trust %s`, which has both keys, to every verifier that holds a copy. Then, from %s on, run `%s`. If they all fetch the keys, `fetched: true` in the policy leaves that to the CA.",
			name, cmp.Or(Time(a.GetWait().GetUntil()), "now"), command(next))
	case next == rotation.Activate && byHand:
		return fmt.Sprintf("On every server of %s, install the output of `mayfly trust %[1]s`, which has both roots, and reload. Then run `%s`.", name, command(next))
	case !a.GetDriven():
		return fmt.Sprintf("Next: `%s`, or `%s` to leave the rest to the CA.", command(next), command(rotation.Auto))
	default:
		return fmt.Sprintf("The CA will %s by itself.", next)
	}
}
