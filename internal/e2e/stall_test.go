package e2e

import (
	"errors"
	"flag"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca/client"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

var serverProgram = flag.String("server-program", "mayfly", "the program that serves in the tests of lost connections")

// serveThrough starts a deployment whose store is behind link, or is reached directly if link is nil.
func (d *deployment) serveThrough(t *testing.T, link *FaultyLink, stores *Stores, url string) {
	t.Helper()
	if link != nil {
		url = strings.Replace(url, stores.Address, link.Address, 1)
	}
	cmd := Command(*serverProgram, "serve", "--config", d.config())
	cmd.Env = append(cmd.Environ(), "STORE_URL="+url)
	d.server = Start(t, cmd)
	awaitOutput(t, d.server, "msg=serving")
}

// worksAgain calls f until it succeeds, and logs how long after a fault that was. The bound is only against a hang.
func worksAgain(t *testing.T, what string, fault time.Time, f func() error) {
	t.Helper()
	for err := f(); err != nil; err = f() {
		if time.Since(fault) > hangLimit {
			t.Fatalf("%s still fails after %s: %v", what, time.Since(fault).Round(time.Second), err)
		}
		time.Sleep(20 * time.Millisecond)
	}
	t.Logf("%s worked after %s", what, time.Since(fault).Round(10*time.Millisecond))
}

func revokeHost(t *testing.T, operator *client.Client) error {
	t.Helper()
	target := &pb.RevokeRequest_Destination{Destination: "host"}
	_, err := operator.API.Revoke(t.Context(), &pb.RevokeRequest{Target: target})
	return err
}

func TestAReplicaThatDiesInMidCommitDoesNotStopTheOthers(t *testing.T) {
	t.Parallel()
	stores, survivor := StartStores(t, ""), initVault(t, StartVault(t, false), nil)
	url, link := stores.URL(t), StartFaultyLink(t, stores.Address)
	survivor.edit(t, "mayfly.db", "{env: STORE_URL}")
	victim := &deployment{dir: Dir(t)}
	victim.address, _ = Address(t)
	victim.configureAsReplicaOf(t, survivor)
	survivor.serveThrough(t, nil, stores, url)
	victim.serveThrough(t, link, stores, url)
	bot, _ := survivor.apply(t, simplePolicy(t)).agent(t, "bot")
	agent, operator, doomed := bot.client(t), survivor.client(t), bot.via(t, victim.address)
	Check(t, issue(t, agent, "api"))
	Check(t, issue(t, doomed, "api"))

	// One TCP segment of a commit arrives. Several requests share the commit, so that it is longer than that.
	wasCut := link.FailAfter(1448)
	for range 8 {
		go func() {
			for issue(t, doomed, "api") == nil { //nolint:revive // It asks until the replica is gone.
			}
		}()
	}
	select {
	case <-wasCut:
	case <-time.After(Patience):
		t.Fatal("no commit was long enough to be cut")
	}
	fault := time.Now()
	victim.server.Stop(syscall.SIGKILL)
	worksAgain(t, "issuing", fault, func() error { return issue(t, agent, "api") })
	worksAgain(t, "revoking", fault, func() error { return revokeHost(t, operator) })
	survivor.run(t, "audit", "verify").ok(t)
}

// The keys are in a folder, so the server must also win back the lock that its lost connection holds.
func TestAServerReplacesConnectionsThatTheNetworkLost(t *testing.T) {
	t.Parallel()
	stores, d := StartStores(t, "ssl = on"), initFiles(t)
	link := StartFaultyLink(t, stores.Address)
	d.edit(t, "mayfly.db", "{env: STORE_URL}")
	d.serveThrough(t, link, stores, stores.URL(t))
	bot, _ := d.apply(t, simplePolicy(t)).agent(t, "bot")
	agent, operator, l := bot.client(t), d.client(t), startLoad(t, bot, 4, "api")
	l.await(t, 50)

	link.Fail()
	// The outage lasts until the server has noticed it, and has lost a new connection to it as well.
	Eventually(t, "the server to connect again", func() error {
		if link.LostDials() == 0 {
			return errors.New("no new connection has reached the link")
		}
		return nil
	})
	link.Restore()
	restored := time.Now()
	worksAgain(t, "issuing", restored, func() error { return issue(t, agent, "api") })
	worksAgain(t, "revoking", restored, func() error { return revokeHost(t, operator) })
	l.isRecorded(t, d)
}
