package engine_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// The store counts by subtracting, so it is held against the records themselves.
func TestTalliesCountWhatTheLedgerLists(t *testing.T) {
	t.Parallel()
	f, random := newFixture(t, basePolicy), rand.New(rand.NewPCG(1, 1))
	start, agents := f.now(), []agent{f.agent("bot", 0), f.agent("bot", 0), f.agent("other", 0)}
	for i := range 150 {
		f.advance(time.Duration(random.IntN(5)) * time.Second) // Some share an instant, and some fall on an edge.
		_ = f.try(agents[random.IntN(3)], []string{"api", "host", "denied"}[random.IntN(3)])
		if i%10 == 0 {
			f.agent("bot", 0)
			Check(t, f.ReceiveWebhook(t.Context(), "prod", engine.Delivery{ID: fmt.Sprint("id", i), Signature: "good"}))
		}
	}
	const step, spans = 20 * time.Second, 20
	agrees := func() {
		t.Helper()
		for _, filter := range []ledger.RecordFilter{{}, {Agent: "bot"}, {Session: agents[0].id}, {Destination: "api"}, {Agent: "other", Destination: "host"}, {Session: agents[1].id, Destination: "denied"}} {
			filter.Since = start.Add(-2 * step)
			want := make([]ledger.Tally, spans)
			for _, r := range f.records(filter) {
				if tally := &want[r.Time.Sub(filter.Since)/step]; r.Outcome == ledger.Issued {
					tally.Issued++
				} else if r.Outcome == ledger.Refused {
					tally.Refused++
				}
			}
			Equal(t, "any record matches", fmt.Sprint(want) == fmt.Sprint(make([]ledger.Tally, spans)), false)
			Equal(t, fmt.Sprintf("the tallies of %+v", filter), fmt.Sprint(Must(f.Tallies(t.Context(), f.admin(), filter, step, spans))(t)), fmt.Sprint(want))
		}
	}
	agrees()
	pruned := Must(as(f, f.operator, func(ctx context.Context, caller *engine.Caller) (int64, error) {
		return f.Prune(ctx, caller, 0, Must(f.Checkpoint(ctx, f.admin()))(t).Note, start.Add(90*time.Second))
	}))(t)
	Equal(t, "some were pruned", pruned > 30, true)
	agrees()

	for _, spans := range []int{0, 201} {
		_, err := f.Tallies(t.Context(), f.admin(), ledger.RecordFilter{Since: start}, step, spans)
		FailsWith(t, err, ca.BadRequest, "1 to 200 spans")
	}
}
