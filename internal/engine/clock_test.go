package engine_test

import (
	"crypto/x509"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/engine"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// withWrongClock sets the clock wrong for a few seconds, during which the CA does all its background work.
func (f *fixture) withWrongClock(step time.Duration, meanwhile func()) {
	f.jump(step)
	for range 3 {
		f.advance(2 * time.Second)
		f.Maintain(f.t.Context())
		Check(f.t, f.Advance(f.t.Context()))
	}
	meanwhile()
	f.jump(-step)
	f.Maintain(f.t.Context())
}

var clockSteps = []time.Duration{10 * time.Minute, 400 * 24 * time.Hour, -10 * time.Minute, -2 * time.Hour}

func TestAClockThatWasWrongBreaksNoRevocation(t *testing.T) {
	t.Parallel()
	for _, step := range clockSteps {
		t.Run(step.String(), func(t *testing.T) {
			f := newFixture(t, basePolicy)
			earlier, bot := f.agent("bot", 0), f.agent("bot", 0)
			old := Must(f.issue(earlier, engine.Request{Destination: "api"}))(t)
			Check(t, f.end(f.operator, earlier.id))
			held := Must(f.issue(bot, engine.Request{Destination: "api"}))(t)

			f.withWrongClock(step, func() {})
			f.mustBeRevoked("api", old.Serial)
			Check(t, f.verify(Must(f.issue(bot, engine.Request{Destination: "api"}))(t), "api"))
			results := Must(f.revoke(engine.ByAgent, "bot"))(t)
			Equal(t, "destinations that the revocation reached", len(results), 1)
			Equal(t, "valid certificates", results[0].Certificates, 3)
			f.mustBeRevoked("api", held.Serial)

			bearer := engine.Proof{Key: f.operator.Fingerprint(), Nonce: "1", ExpiresAt: f.now().Add(time.Minute)}
			Check(t, f.As(t.Context(), bearer, func(*engine.Caller) error { return nil }))
			served := f.ServerCertificate().Leaf
			Must(served.Verify(x509.VerifyOptions{Roots: Pool(t, first(f.Roots())), CurrentTime: f.now()}))(t)
		})
	}
}

func TestARevocationWhileTheClockIsWrongHolds(t *testing.T) {
	t.Parallel()
	for _, step := range clockSteps {
		t.Run(step.String(), func(t *testing.T) {
			f := newFixture(t, basePolicy)
			held := Must(f.issue(f.agent("bot", 0), engine.Request{Destination: "host"}))(t)
			f.withWrongClock(step, func() {
				Equal(t, "valid certificates", Must(f.revoke(engine.ByAgent, "bot"))(t)[0].Certificates, 1)
			})
			f.advance(held.ExpiresAt.Sub(f.now()))
			f.Maintain(t.Context())
			f.mustBeRevoked("host", held.Serial)
		})
	}
}

func TestAClockThatJumpsAheadRetiresNoRootInUse(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	held := Must(f.issue(f.agent("bot", 0), engine.Request{Destination: "api"}))(t)
	Check(t, f.rotate(rotation.ForClients, "api", rotation.Auto))
	Check(t, f.rotate(rotation.ForClients, "api", rotation.Activate))
	f.withWrongClock(10*time.Minute, func() {
		FailsWith(t, f.rotate(rotation.ForClients, "api", rotation.Retire), ca.Waiting, "the clock has jumped")
		Contains(t, f.problems(), "clock has jumped ahead")
		// A server that starts while the clock is wrong does not believe the clock either.
		FailsWith(t, f.replica().rotate(rotation.ForClients, "api", rotation.Retire), ca.Waiting)
	})
	FailsWith(t, f.rotate(rotation.ForClients, "api", rotation.Retire), ca.Waiting)
	Check(t, f.verify(held, "api"))
	Contains(t, f.problems(), "ahead of this server's clock")

	f.expectAfter(5*time.Minute, rotation.ForClients, "api", "retired active")
	f.advance(5 * time.Minute)
	Equal(t, "problems, once the clock has caught up with the ledger", f.problems(), "[]")
}

func TestAClockThatStaysAheadIsBelievedInTheEnd(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	f.jump(40 * 24 * time.Hour)
	kept := func() bool {
		f.Maintain(t.Context())
		return Must(f.store.Session(t.Context(), bot.id))(t) != nil
	}
	Equal(t, "the old session is kept at once", kept(), true)
	f.advance(14 * time.Minute)
	Equal(t, "the old session is kept after 14 minutes", kept(), true)
	f.advance(time.Minute)
	Equal(t, "the old session is kept after 15 minutes", kept(), false)
	Equal(t, "problems", f.problems(), "[]")
}

func TestAClockThatStepsBackRevivesNoBearerToken(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bearer := engine.Proof{Key: f.operator.Fingerprint(), Nonce: "1", ExpiresAt: f.now().Add(time.Minute)}
	call := func() error { return f.As(t.Context(), bearer, func(*engine.Caller) error { return nil }) }
	Check(t, call())
	f.advance(10 * time.Minute)
	f.Maintain(t.Context())
	f.jump(-10 * time.Minute)
	FailsWith(t, call(), ca.BearerReplayed)
}

func TestReplicasWhoseClocksDisagreeSaySoAndGoByTheSlower(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy).replica(func(c *engine.Config) { c.Name = "slow" })
	var lead atomic.Int64
	fast := f.replica(func(c *engine.Config) {
		c.Name, c.Now = "fast", func() time.Time { return f.now().Add(time.Duration(lead.Load())) }
	})
	round := func(d time.Duration) (ofSlow, ofFast string) {
		for range 2 {
			f.advance(d / 2)
			ofSlow, ofFast = f.problems(), fast.problems()
		}
		return ofSlow, ofFast
	}
	ofSlow, ofFast := round(10 * time.Second)
	Equal(t, "problems while the clocks agree", ofSlow+ofFast, "[][]")

	bot := f.agent("bot", 0)
	lead.Store(int64(time.Hour))
	round(10 * time.Second)
	ofSlow, ofFast = round(20 * time.Minute) // The fast replica has come to believe its clock.
	Contains(t, ofSlow, "replica fast is ahead of")
	Contains(t, ofFast, "replica slow is behind")

	held := Must(f.issue(bot, engine.Request{Destination: "api"}))(t)
	Check(t, f.end(f.operator, bot.id))
	round(10 * time.Second)
	f.mustBeRevoked("api", held.Serial)
}
