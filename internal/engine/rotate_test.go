package engine_test

import (
	"context"
	"crypto/x509"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestADrivenRotationWaitsForEveryGuardAndTheLastCertificate(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	one := Must(f.guard("api", "one"))(t)
	two := Must(f.guard("api", "two"))(t)
	Check(t, f.report(one, engine.Report{Roots: []int{1, 2}})) // This comes too early to count.
	Check(t, f.rotate(rotation.ForClients, "api", rotation.Auto))
	Check(t, f.report(two, engine.Report{Roots: []int{1}, Problem: "no reload"}))
	f.expectAfter(time.Hour, rotation.ForClients, "api", "active staged")
	FailsWith(t, f.rotate(rotation.ForClients, "api", rotation.Activate), ca.Waiting, "guard one, two (no reload)")

	Check(t, f.report(one, engine.Report{Roots: []int{1, 2}}))
	old := Must(f.issue(bot, engine.Request{Destination: "api"}))(t)
	Must(f.issue(bot, engine.Request{Destination: "api", TTL: policy.MinTTL}))(t)
	f.expectAfter(0, rotation.ForClients, "api", "active staged")
	Check(t, f.As(t.Context(), proofOf(f.operator), func(caller *engine.Caller) error {
		return f.RemoveGuard(t.Context(), caller, "api", "two")
	}))
	FailsWith(t, f.report(two, engine.Report{}), ca.UnknownCaller, "removed")

	f = f.replica() // The rotation continues after a restart.
	f.expectAfter(0, rotation.ForClients, "api", "retiring active")
	f.keys.down.Store(true) // The new root's intermediate is ready.
	Equal(t, "the generation that signs", Must(f.issue(bot, engine.Request{Destination: "api"}))(t).Generation, 2)
	f.expectAfter(5*time.Minute, rotation.ForClients, "api", "retiring active")
	Check(t, f.verify(old, "api"))
	FailsWith(t, f.rotate(rotation.ForClients, "api", rotation.Retire), ca.Waiting,
		"credentials of generation 1 are valid")
	f.expectAfter(2*time.Second, rotation.ForClients, "api", "retired active")

	var events []string
	for _, r := range slices.Backward(f.records(ledger.RecordFilter{Destination: "api"})) {
		if strings.HasPrefix(string(r.Event), "root.") {
			events = append(events, fmt.Sprint(r.Event, " ", r.Generation, " ", r.Caller))
		}
	}
	Equal(t, "the ledger", strings.Join(events, ", "), "root.create 1 operator/admin, root.stage 2 operator/admin, "+
		"root.activate 2 ca, root.retire 1 ca")
}

func TestWithNoGuardOnlyAnOperatorActivates(t *testing.T) {
	t.Parallel()
	f := newFixture(t, strings.Replace(basePolicy, "api: {kind: x509}", "api: {kind: x509, rotate_every: 30d}", 1))
	const month = 30 * 24 * time.Hour
	f.expectAfter(month-time.Second, rotation.ForClients, "api", "active")
	f.expectAfter(time.Second, rotation.ForClients, "api", "active staged")
	f.expectAfter(month, rotation.ForClients, "api", "active staged")
	FailsWith(t, f.Maintain(t.Context()).Problems[0], ca.Waiting, "mayfly rotate api activate")
	Check(t, f.rotate(rotation.ForClients, "api", rotation.Activate))
	f.expectAfter(0, rotation.ForClients, "api", "retired active")

	f.expectAfter(0, rotation.ForClients, "api", "retired active staged")
	Check(t, f.rotate(rotation.ForClients, "api", rotation.Rollback))
	f.expectAfter(time.Hour, rotation.ForClients, "api", "retired active retired")
	FailsWith(t, f.rotate(rotation.ForClients, "api", rotation.Retire), ca.BadStep, "no rotation under way")
	FailsWith(t, f.rotate(rotation.ForClients, "apj", rotation.Auto), ca.NotFound, `did you mean "api"`)
}

func TestARotationAfterARollbackMakesANewRoot(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	for _, step := range []rotation.Step{rotation.Stage, rotation.Activate, rotation.Rollback, rotation.Auto} {
		Check(t, f.rotate(rotation.ForClients, "api", step))
	}
	f.expectAfter(0, rotation.ForClients, "api", "active retired")
	f.expectAfter(0, rotation.ForClients, "api", "active retired staged")

	// The rotation also waits for a guard that has not enrolled yet.
	Must(as(f, f.operator, func(ctx context.Context, caller *engine.Caller) (*engine.Guard, error) {
		g, _, err := f.AddGuard(ctx, caller, "api", []string{"new"})
		return g, err
	}))(t)
	Check(t, f.report(Must(f.guard("api", "old"))(t), engine.Report{Roots: []int{1, 3}}))
	f.expectAfter(time.Hour, rotation.ForClients, "api", "active retired staged")
	FailsWith(t, f.rotate(rotation.ForClients, "api", rotation.Activate), ca.Waiting, "guard new (it has not enrolled)")
}

func TestACertificateSignedAcrossAStepIsSignedAgain(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	Check(t, f.rotate(rotation.ForClients, "edge", rotation.Stage))
	f.keys.during.Store(new(func() {
		Check(t, f.rotate(rotation.ForClients, "edge", rotation.Activate))
		Check(t, f.rotate(rotation.ForClients, "edge", rotation.Retire)) // The CA knows of no certificate yet.
	}))
	Check(t, f.verify(Must(f.issue(bot, engine.Request{Destination: "edge"}))(t), "edge"))
}

func TestOperatorsWhoRotateAtOnceShareOneRotation(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	replicas := []*fixture{f, f.replica()}
	for _, c := range []struct {
		step rotation.Step
		want string
	}{{rotation.Auto, "active staged"}, {rotation.Activate, "retiring active"}, {rotation.Retire, "retired active"}} {
		var wg sync.WaitGroup
		for i := range 8 {
			wg.Go(func() {
				err := replicas[i%2].rotate(rotation.ForClients, "api", c.step)
				alreadyTaken := c.step != rotation.Auto && ca.ReasonOf(err) == ca.BadStep
				if err != nil && !alreadyTaken {
					t.Errorf("%s: %v", c.step, err)
				}
			})
		}
		wg.Wait()
		Equal(t, "generations", f.states(rotation.ForClients, "api"), c.want)
	}
}

// A rotationMachine takes random steps on one destination, which has one guarded server.
type rotationMachine struct {
	*fixture

	bot         agent
	guard       pki.PublicKey
	valid       []*engine.Credential
	serverRoots string // These are the roots that the guard last installed.
	generations int    // This is the number of generations at the last check.
}

func newRotationMachine(t *testing.T) *rotationMachine {
	t.Helper()
	f := newFixture(t, "{destinations: {api: {kind: x509}}, agents: {bot: }, grants: [{name: g, who: bot, what: api}]}")
	return &rotationMachine{fixture: f, guard: Must(f.guard("api", "server"))(t)}
}

func (m *rotationMachine) apiStates() string { return m.states(rotation.ForClients, "api") }

func (m *rotationMachine) takeStep(t *rapid.T) {
	step := rapid.SampledFrom([]rotation.Step{
		rotation.Auto, rotation.Stage, rotation.Activate, rotation.Activate,
		rotation.Retire, rotation.Retire, rotation.Rollback,
	}).Draw(t, "step")
	fault := rapid.SampledFrom([]string{"", "", "", "lost", "stored but failed", "no keys"}).Draw(t, "fault")
	before := m.apiStates()
	m.store.lose.Store(fault == "lost")
	m.store.misreport.Store(fault == "stored but failed")
	m.keys.down.Store(fault == "no keys")
	err := m.rotate(rotation.ForClients, "api", step)
	m.store.lose.Store(false)
	m.store.misreport.Store(false)
	m.keys.down.Store(false)
	mustChangeNothing := err != nil && fault != "stored but failed"
	if ca.ReasonOf(err) == ca.Internal || mustChangeNothing && m.apiStates() != before {
		t.Fatalf("%q failed (%v), and changed %s to %s", step, err, before, m.apiStates())
	}
}

func (m *rotationMachine) installRoots(t *rapid.T) {
	var report engine.Report
	for i, state := range strings.Fields(m.apiStates()) {
		if state != "retired" {
			report.Roots = append(report.Roots, i+1)
		}
	}
	m.serverRoots = m.trust("api")
	Check(t, m.report(m.guard, report))
}

func (m *rotationMachine) issueOne(t *rapid.T) {
	ttl := time.Duration(rapid.IntRange(10, 60).Draw(t, "ttl")) * time.Second
	m.valid = append(m.valid, Must(m.issue(m.bot, engine.Request{Destination: "api", TTL: ttl}))(t))
}

func (m *rotationMachine) wait(t *rapid.T) {
	m.advance(time.Duration(rapid.IntRange(1, 40).Draw(t, "seconds")) * time.Second)
}

func (m *rotationMachine) checkInvariants(t *rapid.T) {
	states := m.apiStates()
	generations := len(strings.Fields(states))
	trusted := generations - strings.Count(states, "retired")
	if strings.Count(states, "active") != 1 || trusted > 2 || generations < m.generations {
		t.Fatalf("the generations are %s, and there were %d", states, m.generations)
	}
	m.generations = generations
	m.valid = slices.DeleteFunc(m.valid, func(c *engine.Credential) bool { return m.now().After(c.ExpiresAt) })
	for _, trustFile := range []string{m.serverRoots, m.trust("api")} {
		subjects := map[string]bool{}
		for _, root := range parseAll(m.t, trustFile) {
			subjects[string(root.RawSubject)] = true
		}
		for _, cred := range m.valid {
			if !subjects[string(chainOf(m.t, cred)[1].RawIssuer)] {
				t.Fatalf("a valid certificate of generation %d would be refused: %s", cred.Generation, states)
			}
		}
	}
}

// Whatever the order of steps and failures, one root signs, no root is lost, and the guard's server admits every
// certificate that is still valid.
func TestAnyOrderOfSteps(t *testing.T) {
	t.Parallel()
	Seed(t)
	m := newRotationMachine(t)
	rapid.Check(t, func(rt *rapid.T) {
		// Cases share a CA until reading its retired generations costs more than making a new CA.
		if m.generations > 12 {
			m = newRotationMachine(t)
		}
		m.bot = m.agent("bot", 0)
		m.valid = nil
		m.installRoots(rt)
		rt.Repeat(map[string]func(*rapid.T){
			"step":               m.takeStep,
			"the CA goes on":     func(rt *rapid.T) { Check(rt, m.Advance(t.Context())) },
			"the guard installs": m.installRoots,
			"issue":              m.issueOne,
			"wait":               m.wait,
			"":                   m.checkInvariants,
		})
	})
}

func TestACompromisedRootIsDroppedAtOnce(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	Must(f.guard("api", "dead"))(t)
	old := Must(f.issue(bot, engine.Request{Destination: "api"}))(t)
	Check(t, f.rotate(rotation.ForClients, "api", rotation.Auto))
	Check(t, f.rotate(rotation.ForClients, "api", rotation.Compromise))
	Equal(t, "generations", f.states(rotation.ForClients, "api"), "retired retired active")
	Fails(t, f.verify(old, "api"))
	f.mustBeRevoked("api", old.Serial)
	Check(t, f.verify(Must(f.issue(bot, engine.Request{Destination: "api"}))(t), "api"))
}

func TestTheCAsOwnRootOverlapsForAWeek(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	oldRoots, _ := f.Roots()
	Check(t, f.rotate(rotation.ForCA, "", rotation.Auto))
	f.expectAfter(0, rotation.ForCA, "", "retiring active")
	reaches := func() error {
		others := x509.NewCertPool()
		for _, der := range f.ServerCertificate().Certificate[1:] {
			lintCertificate(t, der)
			others.AddCert(Must(x509.ParseCertificate(der))(t))
		}
		_, err := f.ServerCertificate().Leaf.Verify(x509.VerifyOptions{
			Roots: Pool(t, oldRoots), Intermediates: others, CurrentTime: f.now(),
		})
		return err
	}
	Contains(t, f.ServerCertificate().Leaf.Issuer.CommonName, "root 2")
	f.expectAfter(protocol.MaxSessionTTL, rotation.ForCA, "", "retiring active")
	f.Maintain(t.Context())
	Check(t, reaches())
	f.expectAfter(time.Second, rotation.ForCA, "", "retired active")
	Fails(t, reaches())
}

func TestStatusWarnsLongBeforeAnythingExpires(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	guard := Must(f.guard("api", "server"))(t)
	Check(t, f.report(guard, engine.Report{HostExpiresAt: f.now().Add(protocol.HostTTL)}))
	Equal(t, "problems", len(f.Maintain(t.Context()).Problems), 0)
	f.advance(19 * time.Hour)
	Contains(t, fmt.Sprint(f.Maintain(t.Context()).Problems), "guard server of api has been silent",
		"mayfly guard remove api server", "host certificate of server expires")
	f.advance(9 * 365 * 24 * time.Hour)
	h := f.Maintain(t.Context())
	Contains(t, fmt.Sprint(h.Problems), "the root of api expires on", "mayfly rotate --ca")
	Equal(t, "ready", h.Ready, true)
}

func TestAKeyWhoseCommitConflictedIsUsedByTheNextTry(t *testing.T) {
	t.Parallel()
	f := newFixture(t, hostPolicy)
	guard := Must(f.guard("api", "one.api.test"))(t)
	other := f.replica()
	conflicts := 0
	for name, change := range map[string]func() error{
		"a rotation":       func() error { return f.rotate(rotation.ForClients, "api", rotation.Stage) },
		"a root for hosts": func() error { return second(f.hostCert(guard)) },
		"a new destination": func() error {
			return f.apply(strings.Replace(hostPolicy, "  bare:", "  new: {kind: x509}\n  bare:", 1))
		},
	} {
		// While the new root signs its own certificate, another replica applies a policy.
		f.keys.during.Store(new(func() {
			conflicts++
			inForce := other.admin().Policy().Source
			Check(t, other.apply(fmt.Sprintf("%s# edit %d\n", inForce, conflicts)))
			Check(t, other.rotate(rotation.ForClients, "bare", rotation.Compromise))
		}))
		Check(t, change())
		used := 1 // The ledger has a key too.
		for _, a := range Must(f.store.Authorities(t.Context()))(t) {
			used += len(a.Generations)
		}
		Equal(t, "keys after "+name, len(Must(filepath.Glob(f.dir+"/keys/*.pem"))(t)), used)
	}
	Equal(t, "conflicts", conflicts, 3)
}
