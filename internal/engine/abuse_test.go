package engine_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// flood repeats a call, with the clock stopped, until the call is rate limited. It returns how many bytes of records
// the calls added.
func (f *fixture) flood(call func() error) (bytes int) {
	f.t.Helper()
	before := Must(f.LastSeq(f.t.Context(), f.admin()))(f.t)
	for calls := 0; ca.ReasonOf(call()) != ca.RateLimited; calls++ {
		if calls > policy.DefaultLimits.Calls {
			f.t.Fatalf("%d calls at once were not rate limited", calls)
		}
	}
	for _, r := range f.records(ledger.RecordFilter{After: before}) {
		bytes += len(Must(json.Marshal(r))(f.t))
	}
	return bytes
}

func TestNobodyCanFillTheLedger(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("<", policy.MaxValue) // JSON takes six bytes for each of these.
	commands := func(f *fixture, text string, revoked bool) func() error {
		guard := Must(f.guard("host", "server"))(f.t)
		serial := Must(f.issue(f.agent("bot", 0), engine.Request{Destination: "host"}))(f.t).Serial
		if revoked {
			Must(f.revoke(engine.ByAgent, "bot"))(f.t)
		}
		return func() error {
			_, err := as(f, guard, func(ctx context.Context, caller *engine.Caller) (*engine.Command, error) {
				return f.StartCommand(ctx, caller, serial, []byte(text), nil)
			})
			return err
		}
	}
	for name, prepare := range map[string]func(f *fixture) func() error{
		"long commands": func(f *fixture) func() error {
			return commands(f, strings.Repeat(long, 64), false)
		},
		"short commands": func(f *fixture) func() error { return commands(f, "true", false) },
		"commands of a revoked agent": func(f *fixture) func() error {
			return commands(f, strings.Repeat(long, 64), true)
		},
		"long reasons": func(f *fixture) func() error {
			bot := f.agent("bot", 0)
			return func() error { return second(f.issue(bot, engine.Request{Destination: "host", Why: long})) }
		},
		"a token that was used": func(f *fixture) func() error {
			token := Must(f.start(f.operator, "bot", nil, 0))(f.t)
			thief := newKey(f.t)
			Check(f.t, f.enroll(newKey(f.t), token))
			return func() error { return f.enroll(thief, token) }
		},
		"a guard's forbidden calls": func(f *fixture) func() error {
			guard := Must(f.guard("host", "server"))(f.t)
			return func() error { return f.try(agent{key: guard}, "api") }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, basePolicy)
			call := prepare(f)
			if bytes := f.flood(call); bytes > 2<<20 {
				t.Fatalf("the ledger grew by %d bytes at once", bytes)
			}
			Check(t, f.end(f.operator, f.agent("other", 0).id)) // Others are still served.
			f.advance(time.Minute)
			if err := call(); ca.ReasonOf(err) == ca.RateLimited {
				t.Fatalf("a minute later: %v", err)
			}
		})
	}
}

func TestAReplayedWebhookIsOnlySampled(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	delivery := engine.Delivery{ID: "1", Signature: "good"}
	Check(t, f.ReceiveWebhook(t.Context(), "prod", delivery))
	for range 100 {
		FailsWith(t, f.ReceiveWebhook(t.Context(), "prod", delivery), ca.WebhookReplayed)
	}
	Equal(t, "records of replays", len(f.records(ledger.RecordFilter{Outcome: ledger.Refused})), 60)
}

func TestAnApproverWhoHangsUpInACommitHarmsNothing(t *testing.T) {
	t.Parallel()
	f := newApprovalFixture(t)
	id := f.pending(1)
	ctx, hangUp := context.WithCancel(t.Context())
	left := make(chan struct{})
	f.store.inside.Store(new(func() {
		hangUp()
		<-left
	}))
	err := f.As(ctx, proofOf(f.finance), func(caller *engine.Caller) error {
		return second(f.ResolveApproval(ctx, caller, id, true, 0))
	})
	close(left)
	FailsWith(t, err, ca.StoreUnavailable)
	Eventually(t, "the approval, whose commit went on", func() error { return f.pay(1) })
}

func TestAPanicFailsItsCommitAndNoMore(t *testing.T) {
	t.Parallel()
	f := newApprovalFixture(t)
	id := f.pending(1)
	f.store.inside.Store(new(func() { panic("a bug") }))
	FailsWith(t, f.approve(id, 0), ca.StoreUnavailable)
	Check(t, f.approve(id, 0))
}

func TestTheCacheOfKeysDropsOnlyWhatIsOver(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	brief, ended, lasting := f.agent("bot", time.Minute), f.agent("bot", 0), f.agent("bot", 0)
	for _, a := range []agent{brief, ended, lasting} {
		Check(t, f.try(a, "api"))
	}
	Check(t, f.replica().end(f.operator, ended.id))
	FailsWith(t, f.try(ended, "api"), ca.SessionEnded)
	lookups := f.store.lookups.Load()
	Check(t, f.try(lasting, "api"))
	Equal(t, "lookups of a key after another session's end", f.store.lookups.Load(), lookups)

	f.advance(2 * time.Minute)
	f.Maintain(t.Context())
	Equal(t, "keys in the cache", f.CachedKeys(), 1)
}

func TestHangingUpDisarmsNoTripwire(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy+"  - {name: canary, what: [edge], after: [api], tripwire: true}\n")
	bot := f.agent("bot", 0)
	Check(t, f.try(bot, "api"))
	gone, hangUp := context.WithCancel(t.Context())
	hangUp()
	other := f.replica() // This replica has not cached the key.
	_ = other.As(gone, proofOf(bot.key), func(caller *engine.Caller) error {
		return second(other.Issue(gone, caller, &engine.Request{Destination: "edge"}))
	})
	FailsWith(t, f.try(bot, "api"), ca.SessionEnded)
}

func TestAMadeUpDestinationIsMaskedInTheLedger(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	FailsWith(t, f.try(f.agent("bot", 0), "card-4242424242424242"), ca.NotGranted)
	r := f.records(ledger.RecordFilter{Outcome: ledger.Refused})[0]
	Equal(t, "the destination", r.Destination, "")
	Equal(t, "the masked destination", r.Details["destination.masked"], "c*******************2")
}

func TestNoNumberOfRefusalsBuriesOne(t *testing.T) {
	t.Parallel()
	f := newApprovalFixture(t)
	FailsWith(t, second(f.issue(f.bot, engine.Request{Destination: "pay", Params: params{"n": "50,000"}})),
		ca.ParamRefused)
	for i := range 11 {
		f.race(f.bot, func(n int) engine.Request {
			return engine.Request{Destination: fmt.Sprint("noise-", i, "-", n)}
		})
		f.advance(time.Minute)
	}
	f.pending(1)
	shown := f.approvals(f.finance, engine.ApprovalFilter{Limit: 1})[0]
	Equal(t, "the first refusal shown", shown.Refusals[0].Details["value.masked"], "5*****")
	Equal(t, "refusals", shown.Refused, 1101)
}
