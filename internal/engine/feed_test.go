package engine_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func (f *fixture) guards(destination string) []*engine.Guard {
	return Must(as(f, f.operator, func(ctx context.Context, caller *engine.Caller) ([]*engine.Guard, error) {
		return f.Guards(ctx, caller, destination)
	}))(f.t)
}

var errCurrent = errors.New("the guard is current")

// catchUp follows the feed from a revision, and returns the messages that bring the guard up to date.
func (f *fixture) catchUp(guard pki.PublicKey, revision int64) (feeds []*engine.FeedMessage) {
	f.t.Helper()
	err := f.As(f.t.Context(), proofOf(guard), func(caller *engine.Caller) error {
		return f.Follow(f.t.Context(), caller, revision, func(feed *engine.FeedMessage) error {
			feeds = append(feeds, feed)
			if feed.More {
				return nil
			}
			return errCurrent
		})
	})
	if !errors.Is(err, errCurrent) {
		f.t.Fatalf("the feed ended with %v", err)
	}
	return feeds
}

func TestARevocationIsOneEntryHoweverManyCertificatesItCovers(t *testing.T) {
	t.Parallel()
	for _, destination := range []string{"api", "host"} {
		for _, by := range []engine.Scope{engine.BySession, engine.ByAgent, engine.ByDestination} {
			t.Run(destination+" by "+string(by), func(t *testing.T) {
				f := newFixture(t, basePolicy)
				guard := Must(f.guard(destination, "server"))(t)
				earlier := f.agent("bot", 0)
				bot := f.agent("bot", 0)
				Check(t, f.try(earlier, destination))
				Check(t, f.end(f.operator, earlier.id))
				revision := f.catchUp(guard, 0)[0].Revision

				var serials []string
				for range 30 {
					serials = append(serials, Must(f.issue(bot, engine.Request{Destination: destination}))(t).Serial)
				}
				names := map[engine.Scope]string{
					engine.BySession: bot.id, engine.ByAgent: "bot", engine.ByDestination: destination,
				}
				Must(f.revoke(by, names[by]))(t)
				sent := f.catchUp(guard, revision)[0].Revoked
				Equal(t, fmt.Sprint("entries in ", sent), len(sent), 1)
				var set protocol.SerialSet
				set.Add(sent[0])
				if i := slices.IndexFunc(serials, func(serial string) bool { return !set.Has(serial) }); i >= 0 {
					t.Fatalf("%s does not cover %s", sent[0], serials[i])
				}
			})
		}
	}
}

func TestALongListOfRevocationsComesInPieces(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	guard := Must(f.guard("api", "server"))(t)
	const entries = 4500
	Check(t, f.store.Update(t.Context(), func(tx engine.Tx) (err error) {
		for i := 0; i < entries && err == nil; i++ {
			r := engine.Revocation{Serials: fmt.Sprint(1e6 + i), Revision: 1, KeepUntil: f.now().Add(time.Hour)}
			err = tx.PutRevocation(t.Context(), "api", r, f.now())
		}
		return err
	}))
	Check(t, f.end(f.operator, f.agent("bot", 0).id))

	var sizes []string
	distinct := map[string]bool{}
	for _, feed := range f.catchUp(guard, 0) {
		sizes = append(sizes, fmt.Sprint(len(feed.Revoked), "/", feed.Revision, "/", feed.KeepFor))
		for _, entry := range feed.Revoked {
			distinct[entry] = true
		}
	}
	Equal(t, "entries, revision and time to keep", fmt.Sprint(sizes), "[2000/0/1h0m0s 2000/0/1h0m0s 500/1/1h0m0s]")
	Equal(t, "distinct entries", len(distinct), entries)
}

func TestASerialIsNotRevokedBeforeItIsIssued(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	other := f.replica()
	Check(t, f.try(bot, "host"))
	f.keys.during.Store(new(func() {
		Must(other.revoke(engine.ByAgent, "bot"))(t)
		Check(t, other.lift(engine.ByAgent, "bot"))
	}))
	serial := Must(f.issue(bot, engine.Request{Destination: "host"}))(t).Serial
	Equal(t, serial+" is revoked", f.revoked("host").Has(serial), false)
	Must(other.revoke(engine.ByAgent, "bot"))(t)
	f.mustBeRevoked("host", serial)
}

func TestASerialSet(t *testing.T) {
	t.Parallel()
	var set protocol.SerialSet
	for _, entry := range []string{"77777", "123??", "45???", "<1000"} {
		set.Add(entry)
	}
	for serial, want := range map[string]bool{
		"77777": true, "77778": false, "12300": true, "12399": true, "12400": false, "1230": false, "123000": false,
		"45999": true, "46000": false, "999": true, "1000": false, "2": true,
	} {
		Equal(t, serial+" is in the set", set.Has(serial), want)
	}
}

func TestAGuardCountsAsEnforcingOnlyWhileItConfirmsSo(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	guard := Must(f.guard("api", "server"))(t)
	bot := f.agent("bot", 0)
	is := func(want engine.Enforcement) {
		t.Helper()
		Equal(t, "revocations", f.guards("api")[0].Enforcement(f.now()), want)
	}
	is(engine.NotEnforced)
	Check(t, f.report(guard, engine.Report{Enforces: true, Revision: 1 << 40})) // A future revision does not count.
	is(engine.Enforced)

	Check(t, f.try(bot, "api"))
	Check(t, f.end(f.operator, bot.id))
	is(engine.Lagging)
	Equal(t, "problems at once", f.problems(), "[]")
	f.advance(3 * time.Second)
	Contains(t, f.problems(), "guard server of api lags")

	Check(t, f.report(guard, engine.Report{Enforces: true, Revision: f.catchUp(guard, 0)[0].Revision}))
	is(engine.Enforced)
	Equal(t, "problems", f.problems(), "[]")
	f.advance(time.Minute)
	is(engine.EnforcementUnknown)
	Equal(t, "guards that did not confirm", fmt.Sprint(Must(f.revoke(engine.ByAgent, "bot"))(t)[0].Unconfirmed),
		"[server]")
}

func TestARevocationSaysSoIfItCannotReadTheGuards(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	Must(f.guard("api", "server"))(t)
	held := Must(f.issue(f.agent("bot", 0), engine.Request{Destination: "api"}))(t)
	f.store.noGuards.Store(true)
	_, err := f.revoke(engine.ByAgent, "bot")
	FailsWith(t, err, ca.StoreUnavailable, "the revocation is recorded")
	f.mustBeRevoked("api", held.Serial)
}

func TestADestinationThatComesBackAsAnotherKindCanBeRevoked(t *testing.T) {
	t.Parallel()
	policyWith := func(kind string) string {
		return `
destinations: {x: {kind: ` + kind + `}}
agents: {bot: {}}
grants: [{name: g, who: bot, what: x, how: {login: a}}]`
	}
	f := newFixture(t, policyWith("ssh"))
	bot := f.agent("bot", 0)
	Check(t, f.try(bot, "x"))
	Check(t, f.apply("agents: {bot: {}}", "x"))
	Check(t, f.apply(policyWith("x509")))
	serial := Must(f.issue(bot, engine.Request{Destination: "x"}))(t).Serial
	Must(f.revoke(engine.ByAgent, "bot"))(t)
	f.mustBeRevoked("x", serial)
}
