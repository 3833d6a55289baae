package e2e

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

var rotations = flag.Int("rotations", 3, "how many rotations in a row to make under traffic")

func TestRotationsUnderTrafficRefuseNoValidClient(t *testing.T) {
	t.Parallel()
	d := initVault(t, StartVault(t, false), nil).serve(t).apply(t, guardedPolicy(t, "10s"))
	agent, _ := d.agent(t, "bot")
	doors := map[string]door{}

	_, nginx := d.guardedNginx(t, "nginx.test")
	doors["api"] = webDoor(t, nginx.Address, nginx.Roots)

	g, config := d.prepareGuard(t, "proxy", "haproxy", "haproxy", Dir(t))
	haproxy := StartHAProxy(t, config)
	g.start(t, upToDate, "--server", haproxy.Address, "--reload", "kill -USR2 "+haproxy.PID())
	doors["proxy"] = webDoor(t, haproxy.Address, haproxy.Roots)

	postgres := NewPostgres(t)
	g, config = d.prepareGuard(t, "db", "postgres", "postgres", postgres.Dir)
	doors["db"] = startPostgres(t, postgres, config)
	g.start(t, upToDate, "--server", postgres.Address, "--reload", "kill -HUP "+postgres.PID())

	_, sshd := d.guardedSSHD(t, false, false)
	doors["host"] = sshDoor(t, sshd)

	// Each client logs in with a certificate that it has just got, and with one late in its life.
	ctx, stop := context.WithCancel(t.Context())
	var (
		wg     sync.WaitGroup
		logins atomic.Int64
	)
	defer wg.Wait()
	defer stop()
	for destination, door := range doors {
		wg.Go(func() {
			type held struct {
				login func() error
				since time.Time
			}
			var certs []held
			for ctx.Err() == nil {
				asked := time.Now()
				certs = append(certs, held{door(agent.issue(t, destination)), asked})
				for range 3 {
					certs = slices.DeleteFunc(certs, func(c held) bool {
						return time.Since(c.since) > 8*time.Second && len(certs) > 1 && c.since != asked
					})
					for _, c := range []held{certs[0], certs[len(certs)-1]} {
						// It is surely valid for 9 seconds from the asking, as expiry is cut to a whole second.
						if err := c.login(); err != nil && time.Since(c.since) < 9*time.Second {
							t.Errorf("%s refused a certificate after %s: %v", destination, time.Since(c.since), err)
						}
						logins.Add(1)
					}
					time.Sleep(100 * time.Millisecond)
				}
			}
		})
	}
	for i := range *rotations {
		out := d.run(t, "rotate", "--all").exits(t, 0, "waiting: credentials of generation").stdout
		Equal(t, "new roots in "+out,
			strings.Count(strings.Join(strings.Fields(out), " "), fmt.Sprintf(" %d active", i+2)), len(doors))
	}
	stop()
	wg.Wait()
	t.Logf("%d rotations of 4 destinations, %d logins", *rotations, logins.Load())
}

func (d *deployment) generations(t *testing.T, destination string) string {
	t.Helper()
	var words []string
	request := &pb.ListAuthoritiesRequest{Destination: destination}
	for _, a := range Must(d.client(t).API.ListAuthorities(t.Context(), request))(t).GetAuthorities() {
		for _, g := range a.GetGenerations() {
			if a.GetPurpose() == "clients" {
				words = append(words, fmt.Sprint(g.GetNumber(), " ", g.GetState()))
			}
		}
	}
	return strings.Join(words, ", ")
}

func (d *deployment) awaitGenerations(t *testing.T, destination, want string) {
	t.Helper()
	Eventually(t, want, func() error {
		if got := d.generations(t, destination); got != want {
			return errors.New(got)
		}
		return nil
	})
}

func TestARotationOutlastsASilentReloadAClosedTerminalAndCrashes(t *testing.T) {
	t.Parallel()
	d := initVault(t, StartVault(t, false), nil).serve(t).apply(t, guardedPolicy(t, "10s"))
	agent, _ := d.agent(t, "bot")
	d.guardedNginx(t, "good.test")
	g, config := d.prepareGuard(t, "api", "lazy.test", "nginx", Dir(t))
	w, mended := StartNginx(t, "", config), filepath.Join(Dir(t), "mended")
	Write(t, "", mended, "")
	g.start(t, upToDate, "--server", w.Address, "--check", "--reload",
		"if [ -e "+mended+" ]; then kill -HUP "+w.PID()+"; fi")
	Check(t, os.Remove(mended))
	door := webDoor(t, w.Address, w.Roots)

	terminal := Start(t, Command("mayfly", "rotate", "api", "--home", string(d.home)))
	awaitOutput(t, terminal, "not confirmed by guard lazy.test (the server at")
	terminal.Stop(syscall.SIGKILL)
	d.run(t, "rotate", "api", "activate").exits(t, 4, "guard lazy.test")
	d.run(t, "rotate", "api", "--timeout", "1s").exits(t, 4, "guard lazy.test")
	d.run(t, "status").exits(t, 0, "guard lazy.test of api reports", "staged")

	d.crash(t)
	Equal(t, "after a crash", d.generations(t, "api"), "1 active, 2 staged")
	old := door(agent.issue(t, "api"))
	Check(t, old())
	Write(t, filepath.Dir(mended), "mended", "")
	g.Stop(syscall.SIGTERM)
	g.start(t, upToDate)
	d.awaitGenerations(t, "api", "1 retiring, 2 active")

	d.crash(t)
	Check(t, door(agent.issue(t, "api"))())
	d.awaitGenerations(t, "api", "2 active")
	d.crash(t)
	Equal(t, "after the last crash", d.generations(t, "api"), "2 active")
	g.await(t, "Z 2 enforced")
	Check(t, door(agent.issue(t, "api"))())

	// A dead guard holds a rotation up until it is removed.
	g.Stop(syscall.SIGKILL)
	d.run(t, "rotate", "api", "--timeout", "2s").exits(t, 4, "guard lazy.test")
	d.run(t, "guard", "remove", "api", "lazy.test").ok(t)
	d.run(t, "rotate", "api").ok(t)
	g.home.run(t, "guard").exits(t, 3, "this guard was removed")
}

// rotateUntilFailure takes the steps of one rotation after another, and counts those that succeed. It returns the
// first error that is not due to another operator's steps.
func rotateUntilFailure(t *testing.T, c *client.Client, steps *atomic.Int64) error {
	t.Helper()
	for i := 0; ; i++ {
		step := []string{"stage", "activate", "retire"}[i%3]
		_, err := c.API.Rotate(t.Context(), &pb.RotateRequest{Destination: "api", Step: step})
		if err == nil {
			steps.Add(1)
		} else if reason := ca.ReasonOf(err); reason != ca.BadStep && reason != ca.Conflict {
			return err
		}
	}
}

func TestKillingTheCADuringStepsLeavesOneActiveRoot(t *testing.T) {
	t.Parallel()
	d := initVault(t, StartVault(t, false), nil).serve(t).apply(t, simplePolicy(t))
	for round := range 8 {
		c, stopped := d.client(t), make(chan error)
		var steps atomic.Int64
		for range 2 { // Two operators.
			go func() { stopped <- rotateUntilFailure(t, c, &steps) }()
		}
		// Each round lets a different number of steps pass, so that the kill falls on different steps.
		Eventually(t, "steps of rotations", func() error {
			if taken := steps.Load(); taken <= int64(round) {
				return fmt.Errorf("%d of %d were taken", taken, round+1)
			}
			return nil
		})
		d.server.Stop(syscall.SIGKILL)
		FailsWith(t, <-stopped, ca.Unreachable)
		FailsWith(t, <-stopped, ca.Unreachable)
		d.serve(t)

		// The ledger tells the same story as the state.
		states := map[int]string{}
		for _, r := range slices.Backward(d.records(t, "--destination", "api")) {
			switch r.Event {
			case "root.create":
				states[r.Generation] = "active"
			case "root.stage":
				states[r.Generation] = "staged"
			case "root.activate":
				states[r.Generation-1], states[r.Generation] = "retiring", "active"
			case "root.retire":
				delete(states, r.Generation)
			}
		}
		got := d.generations(t, "api")
		Equal(t, "active roots in "+got, strings.Count(got, "active"), 1)
		Equal(t, "roots in "+got, strings.Count(got, ",")+1, len(states))
		for number, state := range states {
			Contains(t, got, fmt.Sprint(number, " ", state))
		}
		d.run(t, "status").exits(t, 0) // Its key signs.
	}
}

func TestRotatingByHand(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, simplePolicy(t))
	agent, _ := d.agent(t, "bot")
	roots := func() int { return strings.Count(d.run(t, "trust", "api").ok(t), "BEGIN") }
	agent.issue(t, "api")
	d.run(t, "rotate", "api").exits(t, 4, "install the output of `mayfly trust api`", "mayfly rotate api activate")
	Equal(t, "roots", roots(), 2)
	d.run(t, "rotate", "api", "retire").exits(t, 1, "its next step is `mayfly rotate api activate`")
	d.run(t, "rotate", "api", "activate").exits(t, 0, "next step, retire, by itself")
	d.run(t, "rotate", "api", "retire").exits(t, 4, "credentials of generation 1 are valid, until")
	d.run(t, "rotate", "api", "rollback").ok(t)
	d.run(t, "rotate", "api", "retire").ok(t)
	Equal(t, "generations", d.generations(t, "api"), "1 active")

	before := d.run(t, "trust", "host").ok(t)
	d.run(t, "rotate", "--all", "--compromised").exits(t, 0, "trusts the leaked one")
	Equal(t, "generations", d.generations(t, "api"), "3 active")
	lacks(t, "the trusted SSH roots", d.run(t, "trust", "host").ok(t), before)
	d.run(t, "rotate", "apj").exits(t, 1, `did you mean "api"`)
	d.run(t, "rotate", "api", "--hosts").exits(t, 1, "has no root for hosts")
}

func TestTheCAsOwnRootRotatesUnderItsCallers(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, simplePolicy(t))
	idle, _ := d.agent(t, "bot")
	asleep, _ := d.agent(t, "bot")
	connected, _ := d.agent(t, "bot")
	token, c := d.run(t, "session", "start", "bot").ok(t), connected.client(t)
	Check(t, issue(t, c, "api"))
	oldPins := Read(t, string(idle), "ca.json")

	d.run(t, "rotate", "--ca").exits(t, 0, "generation 2 is active", "next step, retire, by itself")
	d.crash(t)
	idle.issue(t, "api")
	home(Dir(t)).pipe(t, token, "enroll").ok(t)
	Eventually(t, "the open client", func() error { return issue(t, c, "api") })

	d.run(t, "rotate", "--ca", "retire").ok(t)
	d.crash(t)
	idle.issue(t, "api")
	Eventually(t, "the open client", func() error { return issue(t, c, "api") })
	pins := decode[struct{ Pins []string }](t, Read(t, string(idle), "ca.json")).Pins
	if len(pins) != 1 || strings.Contains(oldPins, pins[0]) {
		t.Fatalf("the home still has the retired pin: %v", pins)
	}

	asleep.run(t, "status").exits(t, 1, "PIN_MISMATCH", "mayfly keygen --pin PIN")
	asleep.run(t, "keygen", "--pin", pins[0]).ok(t)
	asleep.issue(t, "api")

	d.run(t, "rotate", "--ca", "--compromised").exits(t, 0, "Every other home is cut off")
	d.run(t, "status").ok(t)
	idle.run(t, "status").exits(t, 1, "PIN_MISMATCH")

	// A program that keeps running takes up the pin that its home is given.
	d.crash(t)
	awaitReason(t, ca.PinMismatch, func() error { return issue(t, c, "api") })
	connected.run(t, "keygen", "--pin",
		decode[struct{ Pins []string }](t, Read(t, string(d.home), "ca.json")).Pins[0]).ok(t)
	Eventually(t, "the open client", func() error { return issue(t, c, "api") })
}

func TestAnExportableRootCanBeReplaced(t *testing.T) {
	t.Parallel()
	v := StartVault(t, false)
	d := initVault(t, v, nil).serve(t).apply(t, simplePolicy(t))
	for _, r := range d.records(t, "--outcome", "changed") {
		if r.Event == "root.create" {
			v.Write(t, "mayfly/keys/"+r.Details["key_name"]+"/config", map[string]any{"exportable": true})
		}
	}
	d.server.Stop(syscall.SIGTERM)
	mayfly(t, "", "serve", "--config", d.config()).exits(t, 1, "--replace-unsafe-root")
	awaitOutput(t, Start(t, Command("mayfly", "serve", "--config", d.config(), "--replace-unsafe-root")), "msg=serving")
	d.run(t, "status").exits(t, 1)
	d.run(t, "rotate", "--all", "--compromised").ok(t)
	d.run(t, "status").exits(t, 0)
}

func TestGuardsKeepHostCertificates(t *testing.T) {
	t.Parallel()
	d := initVault(t, StartVault(t, false), nil).serve(t).apply(t, guardedPolicy(t, "10s"))
	agent, _ := d.agent(t, "bot")
	d.run(t, "guard", "add", "api", "--host", "evil.example").exits(t, 3, "do not cover evil.example")

	ssh, sshd := d.guardedSSHD(t, false, true)
	login := func() error {
		dir := agent.issue(t, "host")
		_, err := Run(sshd.Client(t, filepath.Join(dir, "id"), "true", "-o",
			"UserKnownHostsFile="+filepath.Join(dir, "known_hosts")))
		return err
	}

	// The guard goes first, since nginx does not start without its certificate.
	web, config := d.prepareGuard(t, "api", "127.0.0.1", "nginx", Dir(t))
	pair, pid := filepath.Join(web.dir, "api.server.pem"), filepath.Join(web.dir, "pid")
	address, _ := Address(t)
	web.start(t, "cannot reach the server", "--host-cert", "--check", "--server", address, "--reload",
		"kill -HUP $(cat "+pid+")")
	Equal(t, "mode of the server's key", Must(os.Stat(pair))(t).Mode().Perm(), 0o600)
	nginx := StartNginx(t, "",
		"listen "+address+" ssl;\nssl_certificate "+pair+";\nssl_certificate_key "+pair+";\n"+config)
	Write(t, web.dir, "pid", nginx.PID())
	get := func() error {
		dir := agent.issue(t, "api")
		return newBrowser(t, address, Pool(t, Read(t, dir, "server-ca.pem")), dir).try(t)
	}

	for generation := 1; ; generation++ {
		for _, g := range []*guarded{ssh, web} {
			g.await(t, fmt.Sprintf("generation %d, until", generation))
		}
		Check(t, login())
		Check(t, get())
		if generation == 2 {
			break
		}
		d.run(t, "rotate", "--all", "--hosts").
			exits(t, 0, "agents hold credentials that came without the new root", "next step, retire, by itself")
	}
	_, err := (&tls.Dialer{Config: &tls.Config{RootCAs: Pool(t, d.run(t, "trust", "api").ok(t))}}).
		DialContext(t.Context(), "tcp", address)
	Fails(t, err, "unknown authority") // The clients' root signs no server.
}
