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
	pollEvery = 200 * time.Millisecond
	guardWait = 10 * time.Second
	// longWait is more than any client certificate lasts. Nobody watches a terminal for longer.
	longWait = policy.MaxTTL + time.Minute
)

// watch shows progress until the CA has taken every step that it can take soon.
func (r *rotateRun) watch(ctx context.Context, list []*pb.Authority) ([]*pb.Authority, error) {
	index, shown, wanted := map[string]int{}, make([]string, len(list)), make([]int32, len(list))
	for i, a := range list {
		index[show.Title(a)], wanted[i] = i, max(show.NumberIn(a, rotation.Staged), show.NumberIn(a, rotation.Active))
	}
	for began := time.Now(); ; time.Sleep(pollEvery) {
		var (
			busy bool
			err  error
		)
		for i, a := range list {
			if line := progress(a); line != shown[i] && !r.json {
				r.notef("%s: %s", show.Title(a), line)
				shown[i] = line
			}
			switch w := a.GetWait(); {
			case max(show.NumberIn(a, rotation.Staged), show.NumberIn(a, rotation.Active)) < wanted[i]:
				err = fmt.Errorf("someone rolled back the rotation of %s", show.Title(a))
			case a.GetNextStep() == "" && !a.GetDriven():
			case !a.GetDriven() || w.GetForOperator() || w.GetUntil() != nil && time.Until(w.GetUntil().AsTime()) > longWait:
				// Once the new root signs, the job is done but for the CA's own tidying.
				if !a.GetDriven() || rotation.Step(a.GetNextStep()) != rotation.Retire {
					err = ca.Errorf(ca.Waiting, "the rotation of %s waits: %s", show.Title(a), w.GetWhy())
				}
			case r.timeout > 0 && time.Since(began) > time.Duration(r.timeout):
				err = ca.Errorf(ca.Waiting, "the rotation of %s waits: %s", show.Title(a), w.GetWhy()).WithHint("the CA carries it on; run the command again to watch")
			default:
				busy = true
			}
		}
		if !busy {
			return list, err
		}
		// The CA carries on after a restart, so watching does too.
		current, err := r.list(ctx)
		if err != nil && ca.ReasonOf(err) != ca.Unreachable {
			return list, err
		}
		for _, a := range current {
			if i, ok := index[show.Title(a)]; ok {
				list[i] = a
			}
		}
		if err == nil && len(current) < len(list) {
			return list, errors.New("a destination was removed while it was being rotated")
		}
	}
}

// awaitGuards fails unless every guard soon sees its server drop the leaked root.
func (r *rotateRun) awaitGuards(ctx context.Context, list []*pb.Authority) error {
	fresh := map[string]int32{}
	for _, a := range list {
		if rotation.Purpose(a.GetPurpose()) == rotation.ForClients {
			fresh[a.GetDestination()] = show.NumberIn(a, rotation.Active)
		}
	}
	for deadline := time.Now().Add(cmp.Or(time.Duration(r.timeout), guardWait)); ; time.Sleep(pollEvery) {
		call, cancel := context.WithTimeout(ctx, callTimeout)
		reply, err := r.api.ListGuards(call, &pb.ListGuardsRequest{Destination: r.destination})
		cancel()
		var late []string
		for _, g := range reply.GetGuards() {
			if n, ok := fresh[g.GetDestination()]; ok && (!slices.Contains(g.GetReport().GetRoots(), n) || g.GetReport().GetProblem() != "") {
				late = append(late, g.GetName()+" of "+g.GetDestination())
			}
		}
		if err != nil || len(late) == 0 {
			return err
		} else if time.Now().After(deadline) {
			return ca.Errorf(ca.Waiting, "the new root signs, but the leaked one may still be trusted beside guard %s", strings.Join(late, ", ")).WithHint("`mayfly guard list` says why")
		}
	}
}
