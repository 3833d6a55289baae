package show

import (
	"cmp"
	"fmt"

	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// authorityOf returns enough of the state machine's form of an authority to name it and its commands.
func authorityOf(a *pb.Authority) *rotation.Authority {
	return &rotation.Authority{Purpose: rotation.Purpose(a.GetPurpose()), Destination: a.GetDestination()}
}

// Title returns the name of an authority, which says whose roots it holds.
func Title(a *pb.Authority) string { return authorityOf(a).String() }

// NumberIn returns the number of the generation in the given state, or 0 if there is none.
func NumberIn(a *pb.Authority, state rotation.State) int32 {
	for _, g := range a.GetGenerations() {
		if rotation.State(g.GetState()) == state {
			return g.GetNumber()
		}
	}
	return 0
}

// NextStep says who must take the next step of a rotation, and how. It returns "" if no rotation is under way.
func NextStep(a *pb.Authority) string {
	next := rotation.Step(a.GetNextStep())
	command := authorityOf(a).Command
	operatorActivates := next == rotation.Activate && a.GetWait().GetForOperator()
	switch {
	case next == "":
		return ""
	case operatorActivates && pki.Kind(a.GetKind()).Traits().PublishedRoots:
		return fmt.Sprintf("Give `mayfly trust %s`, which has both keys, to every verifier that holds a copy. "+
			"Then, from %s on, run `%s`. "+
			"If they all fetch the keys, `fetched: true` in the policy leaves that to the CA.",
			a.GetDestination(), cmp.Or(Time(a.GetWait().GetUntil()), "now"), command(next))
	case operatorActivates:
		return fmt.Sprintf("On every server of %s, install the output of `mayfly trust %[1]s`, "+
			"which has both roots, and reload. Then run `%s`.", a.GetDestination(), command(next))
	case !a.GetDriven():
		return fmt.Sprintf("Next: `%s`, or `%s` to leave the rest to the CA.", command(next), command(rotation.Auto))
	default:
		return fmt.Sprintf("The CA will take the next step, %s, by itself.", next)
	}
}
