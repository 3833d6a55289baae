package engine_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

const trailPolicy = `
destinations:
  db: {kind: x509}
  mail: {kind: ssh}
  pay: {kind: jwt, audience: a}
  quote: {kind: x509}
  ship: {kind: x509}
  bait: {kind: x509}
agents: {bot: {}}
grants:
  - {name: open, who: bot, what: [db, mail], how: {login: a}}
  - {name: three, who: bot, what: pay, how: {quota: 3}}
  - {name: quotes, who: bot, what: quote, params: {order: {pin: true, assert: "value != 'bad'"}}}
  - {name: ships, who: bot, what: ship, requires: [quote], params: {order: {pin: true}}}
denials:
  - {name: quiet, what: bait}
  - {name: canary, what: bait, tripwire: true}
  - {name: no-mail-after-db, what: mail, after: db}
`

func TestAQuotaOfThreeGivesThree(t *testing.T) {
	t.Parallel()
	f := newFixture(t, trailPolicy)
	bot := f.agent("bot", 0)
	Equal(t, "answers", fmt.Sprint(f.race(bot, func(int) engine.Request {
		return engine.Request{Destination: "pay"}
	})), "map[pay:3 pay QUOTA_SPENT:97]")
	Equal(t, "refusals in the ledger", len(f.records(ledger.RecordFilter{Outcome: ledger.Refused})), 97)
	Check(t, f.try(f.agent("bot", 0), "pay"))
}

func TestOnePinWins(t *testing.T) {
	t.Parallel()
	f := newFixture(t, trailPolicy)
	bot := f.agent("bot", 0)
	ask := func(destination, order string) error {
		_, err := f.issue(bot, engine.Request{Destination: destination, Params: params{"order": order}})
		return err
	}
	FailsWith(t, ask("ship", "1"), ca.OutOfOrder, "for quote first")
	FailsWith(t, ask("quote", "bad"), ca.ParamRefused) // Neither refusal pins a value.
	answers := f.race(bot, func(i int) engine.Request {
		return engine.Request{Destination: "quote", Params: params{"order": strconv.Itoa(i)}}
	})
	Equal(t, "answers", fmt.Sprint(answers), "map[quote:1 quote PARAM_REFUSED:99]")
	FailsWith(t, ask("ship", "another"), ca.ParamRefused, "pinned")
	Check(t, ask("ship", f.records(ledger.RecordFilter{Outcome: ledger.Issued})[0].Details["param.order"]))
}

func TestAfterHoldsInBothOrders(t *testing.T) {
	t.Parallel()
	f := newFixture(t, trailPolicy)
	for range 3 {
		got := fmt.Sprint(f.race(f.agent("bot", 0), func(i int) engine.Request {
			return engine.Request{Destination: []string{"db", "mail"}[i%2]}
		}))
		if got != "map[db:50 mail OUT_OF_ORDER:50]" && got != "map[db OUT_OF_ORDER:50 mail:50]" {
			t.Fatal(got)
		}
	}

	bot := f.agent("bot", 0)
	Check(t, f.try(bot, "mail"))
	f.advance(policy.DefaultTTL)
	FailsWith(t, f.try(bot, "db"), ca.OutOfOrder, "holds a credential for mail")
	f.advance(time.Second)
	// A credential that is issued while the other is being signed counts too.
	f.keys.during.Store(new(func() { Check(t, f.try(bot, "db")) }))
	FailsWith(t, f.try(bot, "mail"), ca.OutOfOrder, "has had db")
	f.advance(time.Hour)
	FailsWith(t, f.try(bot, "mail"), ca.OutOfOrder)
}

func TestARuleKnowsOfWhatCameBeforeIt(t *testing.T) {
	t.Parallel()
	lax, _, _ := strings.Cut(strings.Replace(trailPolicy, "quota: 3", "", 1), "denials:")
	f := newFixture(t, lax)
	bot := f.agent("bot", 0)
	for _, destination := range []string{"db", "pay", "pay", "pay"} {
		Check(t, f.try(bot, destination))
	}
	Check(t, f.apply(trailPolicy))
	FailsWith(t, f.try(bot, "mail"), ca.OutOfOrder)
	FailsWith(t, f.try(bot, "pay"), ca.QuotaSpent)
}

func TestATripwireEndsTheSession(t *testing.T) {
	t.Parallel()
	f := newFixture(t, trailPolicy)
	bot, other := f.agent("bot", 0), f.agent("bot", 0)
	held := Must(f.issue(bot, engine.Request{Destination: "db"}))(t)
	Equal(t, "the answer", f.try(bot, "bait").Error(),
		strings.Replace(f.try(other, "absent").Error(), "absent", "bait", 1))
	FailsWith(t, f.try(bot, "db"), ca.SessionEnded)
	f.mustBeRevoked("db", held.Serial)
	Equal(t, "the cause", f.records(ledger.RecordFilter{Session: bot.id})[0].Rule, "canary")

	// Cancelling the request does not avoid the tripwire.
	_ = f.As(t.Context(), proofOf(other.key), func(caller *engine.Caller) error {
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := f.Issue(gone, caller, &engine.Request{Destination: "bait"})
		return err
	})
	FailsWith(t, f.try(other, "db"), ca.SessionEnded)
}

func TestASessionIsRateLimitedByDefault(t *testing.T) {
	t.Parallel()
	f := newFixture(t, trailPolicy)
	bot := f.agent("bot", 0)
	for range policy.DefaultLimits.Calls {
		Check(t, f.As(t.Context(), proofOf(bot.key), func(*engine.Caller) error { return nil }))
	}
	Check(t, f.end(f.operator, f.agent("bot", 0).id)) // This makes a new snapshot.
	f.Maintain(t.Context())
	FailsWith(t, f.try(bot, "absent"), ca.RateLimited, "try again in 1s")
	Equal(t, "refusals in the ledger", len(f.records(ledger.RecordFilter{Outcome: ledger.Refused})), 0)
	Check(t, f.try(f.agent("bot", 0), "db"))
	f.advance(time.Second)
	Check(t, f.try(bot, "db"))
}

func TestOldSessionsAreForgottenAndTheirRecordsAreNot(t *testing.T) {
	t.Parallel()
	f := newFixture(t, trailPolicy)
	bot := f.agent("bot", 0)
	Must(f.issue(bot, engine.Request{Destination: "quote", Params: params{"order": "1"}}))(t)
	seq := Must(f.store.Session(t.Context(), bot.id))(t).Seq
	f.advance(31 * 24 * time.Hour)
	f.Maintain(t.Context())
	Equal(t, "the session", Must(f.store.Session(t.Context(), bot.id))(t), nil)
	Equal(t, "its trail", fmt.Sprint(*Must(f.store.Trail(t.Context(), seq))(t)), "{[] map[]}")
	Equal(t, "its records", len(f.records(ledger.RecordFilter{Session: bot.id})), 3)
}
