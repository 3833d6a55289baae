package engine_test

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestACertificateOpensOneDestination(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	api := Must(f.issue(bot, engine.Request{Destination: "api"}))(t)
	edge := Must(f.issue(bot, engine.Request{Destination: "edge"}))(t)
	Check(t, f.verify(api, "api"))
	Check(t, f.verify(edge, "edge"))
	Equal(t, "chain with an intermediate", len(api.Chain), 2)
	Equal(t, "direct chain", len(edge.Chain), 1)
	if f.verify(api, "edge") == nil || f.verify(edge, "api") == nil {
		t.Fatal("a certificate opened another destination")
	}
	// Nor does a certificate verify with the other destination's intermediate, which is public.
	Check(t, f.apply(strings.Replace(basePolicy, ", direct: true", "", 1)))
	spliced := Must(f.issue(bot, engine.Request{Destination: "edge"}))(t)
	spliced.Chain[0] = api.Chain[0]
	if f.verify(spliced, "edge") == nil {
		t.Fatal("two destinations share an issuing key")
	}
}

func TestForbiddenAndAbsentLookTheSame(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	for _, req := range []engine.Request{{}, {TTL: time.Second}, {CSR: []byte("junk")}} {
		answers := map[string]bool{}
		for _, req.Destination = range []string{"denied", "ungranted", "absent"} {
			_, err := f.issue(bot, req)
			FailsWith(t, err, ca.NotGranted)
			answers[strings.Replace(err.Error(), req.Destination, "X", 1)] = true
		}
		Equal(t, "different answers", len(answers), 1)
	}
	Equal(t, "the rule in the ledger", f.records(ledger.RecordFilter{Destination: "denied"})[0].Rule, "never")

	var listed []string
	Check(t, f.As(t.Context(), proofOf(bot.key), func(caller *engine.Caller) error {
		for _, a := range Must(f.Destinations(t.Context(), caller))(t) {
			listed = append(listed, a.Destination.Name)
		}
		return nil
	}))
	Equal(t, "destinations", strings.Join(listed, " "), "api edge host")
	FailsWith(t, f.try(f.agent("other", 0), "api"), ca.NotGranted)
}

func TestAnAgentsTextStaysOutOfTheLedger(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	err := f.try(f.agent("bot", 0), "x\n\x1b[2J"+strings.Repeat("y", 1<<20))
	FailsWith(t, err, ca.NotGranted)
	if len(err.Error()) > 300 || strings.ContainsAny(err.Error(), "\n\x1b") {
		t.Fatalf("the error repeats it raw: %.400q", err)
	}
	Equal(t, "destination", f.records(ledger.RecordFilter{Outcome: ledger.Refused})[0].Destination, "")
}

func TestLifetimes(t *testing.T) {
	t.Parallel()
	f := newFixture(t, strings.Replace(basePolicy, "{login: deploy}", "{login: deploy, ttl: 5m}", 1))
	for _, destination := range []string{"api", "edge", "host"} {
		for _, c := range []struct {
			session, asked, want time.Duration
			by                   string
		}{
			{0, 0, 5 * time.Minute, ""},
			{0, 10 * time.Second, 10 * time.Second, ""}, // This is shorter than the backdate.
			{0, 24 * time.Hour, 5 * time.Minute, "grant"},
			{time.Minute, 0, time.Minute, "session"},
		} {
			cred := Must(f.issue(f.agent("bot", c.session), engine.Request{Destination: destination, TTL: c.asked}))(t)
			var from, to time.Time
			if cred.Kind == pki.SSH {
				from = time.Unix(int64(sshOf(t, cred).ValidAfter), 0)
				to = time.Unix(int64(sshOf(t, cred).ValidBefore), 0)
			} else {
				from, to = chainOf(t, cred)[0].NotBefore, chainOf(t, cred)[0].NotAfter
			}
			Equal(t, "backdate", f.now().Sub(from), 30*time.Second)
			Equal(t, "lifetime", to.Sub(f.now()), c.want)
			Equal(t, "reported expiry", cred.ExpiresAt.Unix(), to.Unix())
			Equal(t, "shortened by", cred.ShortenedBy, c.by)
		}
	}
	for _, ttl := range []time.Duration{9 * time.Second, -time.Hour} {
		_, err := f.issue(f.agent("bot", 0), engine.Request{Destination: "api", TTL: ttl})
		FailsWith(t, err, ca.BadRequest, "10s or more")
	}

	bot := f.agent("bot", time.Minute)
	f.advance(time.Minute - 500*time.Millisecond)
	FailsWith(t, f.try(bot, "api"), ca.SessionExpired)
	f.advance(time.Second)
	FailsWith(t, f.try(bot, "api"), ca.SessionExpired)
}

func TestX509RidesOutAnOutageUntilItsIssuerExpires(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	f.keys.down.Store(true)
	FailsWith(t, f.try(bot, "host"), ca.KeysUnavailable)
	FailsWith(t, f.try(bot, "edge"), ca.KeysUnavailable)

	f.advance(2*time.Hour - time.Minute)
	h := f.Maintain(t.Context())
	Equal(t, "ready", h.Ready, false)
	Equal(t, "serving", h.Serving, true)
	cred := Must(f.issue(bot, engine.Request{Destination: "api"}))(t)
	Equal(t, "shortened by", cred.ShortenedBy, "issuer")
	Equal(t, "the leaf's end", chainOf(t, cred)[0].NotAfter, chainOf(t, cred)[1].NotAfter)

	f.advance(55 * time.Second)
	FailsWith(t, f.try(bot, "api"), ca.KeysUnavailable)
	Equal(t, "serving", f.Maintain(t.Context()).Serving, false)

	f.keys.down.Store(false)
	Check(t, f.verify(Must(f.issue(bot, engine.Request{Destination: "api"}))(t), "api"))
	Equal(t, "ready", f.Maintain(t.Context()).Ready, true)
}

func TestUpkeepRenewsAtHalfLife(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", protocol.MaxSessionTTL)
	intermediate := func() string {
		f.Maintain(t.Context())
		return chainOf(t, Must(f.issue(bot, engine.Request{Destination: "api"}))(t))[1].Subject.String()
	}
	first := intermediate()
	server := f.ServerCertificate()
	f.advance(59 * time.Minute)
	Equal(t, "the intermediate before half life", intermediate(), first)
	f.advance(time.Minute)
	if intermediate() == first {
		t.Fatal("the intermediate was not renewed, or kept its subject")
	}
	Equal(t, "the server's certificate", f.ServerCertificate(), server)
	f.advance(11 * time.Hour)
	intermediate()
	Equal(t, "the server's new certificate lasts", f.ServerCertificate().Leaf.NotAfter.Sub(f.now()), 24*time.Hour)
}

func TestAnExpiredRootIssuesNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	f.advance(11 * 365 * 24 * time.Hour)
	bot := f.agent("bot", 0)
	FailsWith(t, f.try(bot, "api"), ca.RootUnsafe, "expired")
	FailsWith(t, f.try(bot, "edge"), ca.RootUnsafe, "expired")
	Equal(t, "ready", f.Maintain(t.Context()).Ready, false)
}

func TestNothingLeavesUnlessItsCommitSucceeded(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	for _, fault := range []*atomic.Bool{&f.store.lose, &f.store.misreport} {
		fault.Store(true)
		for _, destination := range []string{"api", "edge", "host", "denied"} {
			FailsWith(t, f.try(bot, destination), ca.StoreUnavailable)
		}
		_, err := f.start(f.operator, "bot", nil, 0)
		FailsWith(t, err, ca.StoreUnavailable)
		fault.Store(false)
		Check(t, f.try(bot, "api"))
	}
	records := f.records(ledger.RecordFilter{})
	for i, r := range records {
		Equal(t, "seq", r.Seq, records[0].Seq-int64(i))
	}

	// An end that was stored counts, though its caller was told that it failed.
	f.store.misreport.Store(true)
	FailsWith(t, f.end(f.operator, bot.id), ca.StoreUnavailable)
	FailsWith(t, f.As(t.Context(), proofOf(bot.key), func(*engine.Caller) error { return nil }), ca.SessionEnded)
}

func TestWhatChangesDuringSigningStillCounts(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change func(f *fixture, bot agent) error
		want   ca.Reason
	}{
		"the session ends": {func(f *fixture, bot agent) error { return f.end(f.operator, bot.id) }, ca.SessionEnded},
		"a denial is added": {
			func(f *fixture, _ agent) error { return f.apply(basePolicy + "  - {name: stop, who: [bot]}\n") },
			ca.NotGranted,
		},
	} {
		for _, where := range []string{"here", "on another replica"} {
			t.Run(name+" "+where, func(t *testing.T) {
				f := newFixture(t, basePolicy)
				bot := f.agent("bot", 0)
				changer := f
				if where != "here" {
					changer = f.replica()
				}
				f.keys.during.Store(new(func() { Check(t, c.change(changer, bot)) }))
				FailsWith(t, f.try(bot, "host"), c.want)
				Equal(t, "certificates in the ledger", len(f.records(ledger.RecordFilter{Outcome: ledger.Issued})), 0)
			})
		}
	}

	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	f.keys.during.Store(new(func() { Check(t, f.apply(strings.Replace(basePolicy, "deploy", "nobody", 1))) }))
	cert := sshOf(t, Must(f.issue(bot, engine.Request{Destination: "host"}))(t))
	Equal(t, "the login of a request that was decided again", cert.ValidPrincipals[0], "nobody")
}

func TestWaitingRequestsShareACommitAndFailOneByOne(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	const n = 60
	var authenticated, done sync.WaitGroup
	authenticated.Add(n)
	f.store.before.Store(new(func() {
		authenticated.Wait()
		time.Sleep(200 * time.Millisecond) // This is a slow disk, behind which the other requests queue.
	}))
	before := f.store.commits.Load()
	serials := sync.Map{}
	for i := range n {
		done.Go(func() {
			req := engine.Request{Destination: []string{"api", "host", "denied"}[i%3], PublicKey: newKey(t).DER()}
			authenticated.Done()
			cred, err := f.issue(bot, req)
			if (err != nil) != (req.Destination == "denied") {
				t.Errorf("%s: %v", req.Destination, err)
			} else if err == nil {
				serials.Store(cred.Serial, true)
			}
		})
	}
	done.Wait()
	if commits := f.store.commits.Load() - before; commits > n/2 {
		t.Errorf("%d commits for %d requests", commits, n)
	}
	issued := f.records(ledger.RecordFilter{Outcome: ledger.Issued})
	Equal(t, "issued", len(issued), 2*n/3)
	Equal(t, "refused", len(f.records(ledger.RecordFilter{Outcome: ledger.Refused})), n/3)
	for _, r := range issued {
		if _, ok := serials.LoadAndDelete(r.Serial); !ok {
			t.Errorf("serial %s is in the ledger twice, or went to nobody", r.Serial)
		}
	}
}

func TestTheSessionsOwnKeyIsNotCertified(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	_, err := f.issue(bot, engine.Request{Destination: "api", PublicKey: bot.key.DER()})
	FailsWith(t, err, ca.BadKey, "own key")
	FailsWith(t, f.try(agent{key: f.operator}, "api"), ca.Forbidden)
}
