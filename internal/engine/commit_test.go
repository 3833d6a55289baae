package engine_test

import (
	"slices"
	"testing"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestAChangeThatFailsWritesNothingButItsRefusal(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	before := Must(f.inner.Head(t.Context()))(t)
	errs := Must(f.BlockInOneBatch(ca.Errorf(ca.Forbidden, "no"),
		engine.Succeeds, engine.FailsLate, engine.KeepsAndFails, engine.FailsEarly,
		engine.RefusesLate, engine.LeavesNoRecord, engine.SucceedsLastly))(t)

	var reasons, recorded, blocked []string
	for _, err := range errs {
		reasons = append(reasons, string(ca.ReasonOf(err)))
	}
	for _, r := range f.records(ledger.RecordFilter{After: before.Seq}) {
		recorded = append(recorded, r.Agent+" "+string(r.Outcome))
	}
	for _, target := range f.admin().Blocks() {
		blocked = append(blocked, target.Name)
	}
	expect := func(what string, got []string, want ...string) {
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", what, got, want)
		}
	}
	expect("errors", reasons, "", "FORBIDDEN", "FORBIDDEN", "FORBIDDEN", "FORBIDDEN", "INTERNAL", "")
	expect("records", recorded,
		"succeeds changed", "keeps-and-fails changed", "refuses-late refused", "succeeds-lastly changed")
	expect("blocks", blocked, "keeps-and-fails", "succeeds", "succeeds-lastly")

	after := Must(f.inner.Head(t.Context()))(t)
	Equal(t, "new records", after.Seq-before.Seq, 4)
	Equal(t, "new revocation versions", after.RevocationVersion-before.RevocationVersion, 3)
}
