package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const (
	// guardWait is how long `rotate --compromised` waits for the guards, unless --timeout is given.
	guardWait = 10 * time.Second
	// longWait is longer than any agent's certificate lasts. The command does not stay for a wait longer than this.
	longWait = policy.MaxTTL + time.Minute
)

// An authorityID identifies an authority across calls.
type authorityID struct{ purpose, destination string }

func idOf(a *pb.Authority) authorityID {
	return authorityID{purpose: a.GetPurpose(), destination: a.GetDestination()}
}

// newestGeneration returns the number of the staged root or, if there is none, of the active root.
func newestGeneration(a *pb.Authority) int32 {
	return max(show.NumberIn(a, rotation.Staged), show.NumberIn(a, rotation.Active))
}

// watch shows progress until the CA has taken every step that it can take soon. It returns the authorities as they
// were last seen.
func (r *rotateRun) watch(ctx context.Context, list []*pb.Authority) ([]*pb.Authority, error) {
	shown := make([]string, len(list)) // the last line printed for each authority
	wanted := make([]int32, len(list)) // the generation that each rotation brings in
	for i, a := range list {
		wanted[i] = newestGeneration(a)
	}
	began := time.Now()
	for {
		var (
			anyBusy bool
			problem error
		)
		for i, a := range list {
			if line := progressText(a); line != shown[i] && !r.json {
				r.notef("%s: %s", show.Title(a), line)
				shown[i] = line
			}
			busy, err := r.checkProgress(a, wanted[i], began)
			if err != nil {
				problem = err
			}
			anyBusy = anyBusy || busy
		}
		if !anyBusy {
			return list, problem
		}
		if err := r.refresh(ctx, list); err != nil {
			return list, err
		}
		time.Sleep(pollEvery)
	}
}

// checkProgress reports whether a rotation is worth watching further. If it is not, the error says why the rotation
// has stopped short of the wanted generation, and is nil if that generation signs.
func (r *rotateRun) checkProgress(a *pb.Authority, wanted int32, began time.Time) (busy bool, _ error) {
	wait := a.GetWait()
	waiting := func() *ca.Error {
		return ca.Errorf(ca.Waiting, "the rotation of %s waits: %s", show.Title(a), wait.GetWhy())
	}
	finished := a.GetNextStep() == "" && !a.GetDriven()
	farOff := wait.GetUntil() != nil && time.Until(wait.GetUntil().AsTime()) > longWait
	switch {
	case newestGeneration(a) < wanted:
		return false, fmt.Errorf("someone rolled back the rotation of %s", show.Title(a))
	case finished:
		return false, nil
	case !a.GetDriven():
		return false, waiting()
	case wait.GetForOperator() || farOff:
		if rotation.Step(a.GetNextStep()) == rotation.Retire {
			return false, nil // The new root signs, and the CA will retire the old root by itself.
		}
		return false, waiting()
	case r.timeout > 0 && time.Since(began) > time.Duration(r.timeout):
		return false, waiting().WithHint("the CA carries it on; run the command again to watch")
	default:
		return true, nil
	}
}

// refresh replaces each authority in list with its current state.
func (r *rotateRun) refresh(ctx context.Context, list []*pb.Authority) error {
	current, err := r.listAuthorities(ctx)
	if ca.ReasonOf(err) == ca.Unreachable {
		return nil // The CA resumes a rotation after a restart, so the command keeps watching.
	}
	if err != nil {
		return err
	}
	byID := make(map[authorityID]*pb.Authority, len(current))
	for _, a := range current {
		byID[idOf(a)] = a
	}
	for i, old := range list {
		if a, found := byID[idOf(old)]; found {
			list[i] = a
		}
	}
	if len(current) < len(list) {
		return errors.New("a destination was removed while it was being rotated")
	}
	return nil
}

func progressText(a *pb.Authority) string {
	var parts []string
	for _, g := range slices.Backward(a.GetGenerations()) {
		parts = append(parts, fmt.Sprintf("generation %d is %s", g.GetNumber(), g.GetState()))
	}
	if w := a.GetWait(); w != nil {
		parts = append(parts, "waiting: "+w.GetWhy())
	}
	return strings.Join(parts, "; ")
}

// awaitGuards returns an error unless every guard soon confirms that its server has the new root in place of the
// leaked one.
func (r *rotateRun) awaitGuards(ctx context.Context, list []*pb.Authority) error {
	newRoots := map[string]int32{}
	for _, a := range list {
		if rotation.Purpose(a.GetPurpose()) == rotation.ForClients {
			newRoots[a.GetDestination()] = show.NumberIn(a, rotation.Active)
		}
	}
	deadline := time.Now().Add(cmp.Or(time.Duration(r.timeout), guardWait))
	for {
		late, err := r.lateGuards(ctx, newRoots)
		if err != nil {
			return err
		}
		if len(late) == 0 {
			return nil
		}
		if time.Now().After(deadline) {
			const message = "the new root signs, but the leaked one may still be trusted beside guard %s"
			return ca.Errorf(ca.Waiting, message, strings.Join(late, ", ")).WithHint("`mayfly guard list` says why")
		}
		time.Sleep(pollEvery)
	}
}

// lateGuards names the guards that have not confirmed the generation that newRoots gives for their destination.
func (r *rotateRun) lateGuards(ctx context.Context, newRoots map[string]int32) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := r.api.ListGuards(ctx, &pb.ListGuardsRequest{Destination: r.destination})
	if err != nil {
		return nil, err
	}
	var late []string
	for _, g := range reply.GetGuards() {
		generation, rotated := newRoots[g.GetDestination()]
		confirmed := slices.Contains(g.GetReport().GetRoots(), generation) && g.GetReport().GetProblem() == ""
		if rotated && !confirmed {
			late = append(late, g.GetName()+" of "+g.GetDestination())
		}
	}
	return late, nil
}
