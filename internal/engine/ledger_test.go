package engine_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// The store counts by subtracting, so this test compares its counts with the records themselves.
func TestTalliesCountWhatTheLedgerLists(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	random := rand.New(rand.NewPCG(1, 1))
	start := f.now()
	agents := []agent{f.agent("bot", 0), f.agent("bot", 0), f.agent("other", 0)}
	for i := range 150 {
		f.advance(time.Duration(random.IntN(5)) * time.Second) // Some records share a time, or lie between spans.
		_ = f.try(agents[random.IntN(3)], []string{"api", "host", "denied"}[random.IntN(3)])
		if i%10 == 0 {
			f.agent("bot", 0)
			Check(t, f.ReceiveWebhook(t.Context(), "prod", engine.Delivery{ID: fmt.Sprint("id", i), Signature: "good"}))
		}
	}
	const step, spans = 20 * time.Second, 20
	filters := []ledger.RecordFilter{
		{},
		{Agent: "bot"},
		{Session: agents[0].id},
		{Destination: "api"},
		{Agent: "other", Destination: "host"},
		{Session: agents[1].id, Destination: "denied"},
	}
	agrees := func() {
		t.Helper()
		for _, filter := range filters {
			filter.Since = start.Add(-2 * step)
			want := tally(f.records(filter), filter.Since, step, spans)
			if slices.Equal(want, make([]ledger.Tally, spans)) {
				t.Fatalf("no record matches %+v", filter)
			}
			Equal(t, fmt.Sprintf("the tallies of %+v", filter),
				fmt.Sprint(Must(f.Tallies(t.Context(), f.admin(), filter, step, spans))(t)), fmt.Sprint(want))
		}
	}
	agrees()
	pruned := Must(as(f, f.operator, func(ctx context.Context, caller *engine.Caller) (int64, error) {
		return f.Prune(ctx, caller, 0, Must(f.Checkpoint(ctx, f.admin()))(t).Note, start.Add(90*time.Second))
	}))(t)
	if pruned <= 30 {
		t.Fatalf("%d records were pruned, want more than 30", pruned)
	}
	agrees()

	for _, spans := range []int{0, 201} {
		_, err := f.Tallies(t.Context(), f.admin(), ledger.RecordFilter{Since: start}, step, spans)
		FailsWith(t, err, ca.BadRequest, "1 to 200 spans")
	}
}

// tally counts the issued and the refused among records, in spans of one step each.
func tally(records []ledger.Record, since time.Time, step time.Duration, spans int) []ledger.Tally {
	tallies := make([]ledger.Tally, spans)
	for _, r := range records {
		span := &tallies[r.Time.Sub(since)/step]
		if r.Outcome == ledger.Issued {
			span.Issued++
		}
		if r.Outcome == ledger.Refused {
			span.Refused++
		}
	}
	return tallies
}
