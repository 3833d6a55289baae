package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	homes "github.com/mayfly-ca/mayfly/internal/home"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

var restarts = flag.Int("restarts", 1, "how often to go round three replicas, stopping and killing each")

// A cluster is three replicas on PostgreSQL and Vault, which start together on an empty database.
type cluster struct {
	*deployment // the first

	replicas []*deployment
	stores   *Stores
	vault    *Vault
}

func newCluster(t *testing.T) *cluster {
	t.Helper()
	c := &cluster{stores: StartStores(t, ""), vault: StartVault(t, false)}
	c.deployment = initVault(t, c.vault, nil)
	c.replicas = []*deployment{c.deployment, {home: c.home, dir: Dir(t)}, {home: c.home, dir: Dir(t)}}
	c.replicas[1].address, _ = Address(t)
	c.replicas[2].address, _ = Address(t)
	c.edit(t, "mayfly.db", fmt.Sprintf("{file: %s}", Write(t, Dir(t), "url", c.stores.URL(t))))
	c.configure(t, fmt.Sprintf("address: [%s, %s, %s]", c.address, c.replicas[1].address, c.replicas[2].address))
	c.configure(t, fmt.Sprintf("environments: {prod: {secrets: [{file: %s}]}}", Write(t, c.dir, "secret", secretA)))
	for _, r := range c.replicas[1:] {
		r.configureAsReplicaOf(t, c.deployment)
	}
	for _, r := range c.replicas {
		r.start(t)
	}
	for _, r := range c.replicas {
		awaitOutput(t, r.server, "msg=serving")
	}
	return c
}

// configureAsReplicaOf gives d the configuration of first, with listeners of its own.
func (d *deployment) configureAsReplicaOf(t *testing.T, first *deployment) {
	t.Helper()
	listen := func(address string) string { return fmt.Sprintf("listen: %q", address) }
	https, _ := Address(t)
	Write(t, d.dir, "mayfly.yaml", Read(t, first.config()))
	d.edit(t, listen(first.address), listen(d.address))
	d.edit(t, listen(strings.TrimPrefix(first.url, "https://")), listen(https)+"\n  url: "+first.url)
	d.edit(t, "_file: ", "_file: "+first.dir+"/") // The AppRole's ids stay in the first replica's folder.
}

// via returns a home's client that knows only one address.
func (h home) via(t *testing.T, address string) *client.Client {
	t.Helper()
	c := Must(client.New(address, Must(homes.Dir(h).Server())(t).Pins, Must(homes.Dir(h).Key())(t)))(t)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func (c *cluster) clients(t *testing.T, h home) (list []*client.Client) {
	t.Helper()
	for _, r := range c.replicas {
		list = append(list, h.via(t, r.address))
	}
	return list
}

// outcomes counts calls by the reason for which they failed.
type outcomes map[ca.Reason]int

// succeeded is the reason of a call that did not fail.
const succeeded ca.Reason = ""

// race makes 30 calls at once, spread over the three replicas.
func race(call func(replica int) error) outcomes {
	var (
		wg      sync.WaitGroup
		mu      sync.Mutex
		reasons = outcomes{}
	)
	for i := range 30 {
		wg.Go(func() {
			reason := ca.ReasonOf(call(i % 3))
			mu.Lock()
			defer mu.Unlock()
			reasons[reason]++
		})
	}
	wg.Wait()
	return reasons
}

func TestReplicasSpendEachThingOnceAndAgreeAtOnce(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	Equal(t, "roots and ledger keys", len(c.records(t)), 2)
	approver, key := c.keygen(t)
	policy := `
destinations: {api: {kind: x509}, rare: {kind: x509}, bank: {kind: ssh}}
agents: {bot: {rate_limit: 100000/s}}
approvers: {finance: {key: ` + key + `}}
grants:
  - {name: a, who: bot, what: api}
  - {name: b, who: bot, what: rare, how: {quota: 3}}
  - {name: c, who: bot, what: bank, how: {login: a, confirm: finance}}
`
	c.apply(t, policy)
	ctx, operators := t.Context(), c.clients(t, c.home)

	token := strings.TrimSpace(c.run(t, "session", "start", "bot").ok(t))
	equalMaps(t, "a token", race(func(i int) error {
		stranger := Must(client.New(c.replicas[i].address, Must(ca.ParseToken(token))(t).Pins,
			Must(pemkey.GenerateP256())(t)))(t)
		defer stranger.Close()
		_, err := stranger.API.Enroll(ctx, &pb.EnrollRequest{Voucher: &pb.EnrollRequest_Token{Token: token}})
		return err
	}), outcomes{succeeded: 1, ca.TokenUsed: 29})
	delivery := deliver(t, secretA, "prod", "one", time.Now(), "{}")
	equalMaps(t, "a webhook's id", race(func(i int) error {
		_, err := operators[i].API.VerifyWebhook(ctx, delivery)
		return err
	}), outcomes{succeeded: 1, ca.WebhookReplayed: 29})

	bot, session := c.agent(t, "bot")
	bots := c.clients(t, bot)
	asking := func(destination string) func(int) error {
		return func(i int) error { return issue(t, bots[i], destination) }
	}
	equalMaps(t, "a quota", race(asking("rare")), outcomes{succeeded: 3, ca.QuotaSpent: 27})
	approver.run(t, "approve", ca.AsError(asking("bank")(0)).Approval).ok(t)
	equalMaps(t, "an approval", race(asking("bank")), outcomes{succeeded: 1, ca.ApprovalPending: 29})

	for round := range 6 {
		by := operators[round%3].API
		Must(by.ApplyPolicy(ctx, &pb.ApplyPolicyRequest{Source: []byte(policy + "denials: [{name: d, what: api}]")}))(t)
		equalMaps(t, "after a denial", race(asking("api")), outcomes{ca.NotGranted: 30})
		Must(by.ApplyPolicy(ctx, &pb.ApplyPolicyRequest{Source: []byte(policy)}))(t)
		equalMaps(t, "after its removal", race(asking("api")), outcomes{succeeded: 30})
		Must(by.Revoke(ctx, &pb.RevokeRequest{Target: &pb.RevokeRequest_Agent{Agent: "bot"}}))(t)
		equalMaps(t, "after a revocation", race(asking("api")), outcomes{ca.Revoked: 30})
		Must(by.Revoke(ctx, &pb.RevokeRequest{Target: &pb.RevokeRequest_Agent{Agent: "bot"}, Lift: true}))(t)
	}

	// A broker on one replica hears of what another did.
	bounded, cancel := context.WithTimeout(ctx, hangLimit)
	defer cancel()
	watch := Must(bots[1].API.WatchSession(bounded, &pb.WatchSessionRequest{}))(t)
	Must(watch.Recv())(t)
	Must(operators[0].API.EndSession(ctx, &pb.EndSessionRequest{Id: session}))(t)
	var err error
	for err == nil {
		_, err = watch.Recv()
	}
	FailsWith(t, err, ca.SessionEnded)
}

func TestLosingAReplicaFailsNoCall(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	bot, _ := c.apply(t, simplePolicy(t)).agent(t, "bot")
	l := startLoad(t, bot, 9, "api", "host", "api")
	for range *restarts {
		for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
			for _, r := range c.replicas {
				l.await(t, 100)
				if r.server.Stop(signal); signal == syscall.SIGTERM {
					Equal(t, "exit status after draining", r.server.Cmd.ProcessState.ExitCode(), 0)
				}
				c.agent(t, "bot")
				r.serve(t)
			}
		}
	}
	// A replica that freezes may hold the ledger's lock. Every caller must get past it, and not only with a reply that
	// was already on its way.
	c.replicas[0].server.Signal(syscall.SIGSTOP)
	l.awaitEachCaller(t, 10)
	c.replicas[0].server.Signal(syscall.SIGCONT)
	l.isRecorded(t, c.deployment)
	Check(t, errors.Join(l.failures...))
}

// recovers waits until d issues and says that it is ready, and logs how long that took.
func recovers(t *testing.T, d *deployment, c *client.Client, destination string) {
	t.Helper()
	began := time.Now()
	Eventually(t, "a credential", func() error { return issue(t, c, destination) })
	took := time.Since(began)
	Eventually(t, "readiness", func() error {
		if status, err := c.API.GetStatus(t.Context(), &pb.GetStatusRequest{}); err != nil || !status.GetReady() {
			return errors.Join(err, errors.New("not ready"))
		}
		return nil
	})
	t.Logf("%s issued after %s, and was ready after %s", d.address, took.Round(time.Millisecond),
		time.Since(began).Round(time.Millisecond))
}

func TestReplicasOutlastARestartOfPostgresAndOfVault(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	bot, _ := c.apply(t, simplePolicy(t)).agent(t, "bot")
	bots, l := c.clients(t, bot), startLoad(t, bot, 3, "api", "host")
	l.await(t, 50)

	c.stores.Stop(syscall.SIGQUIT) // With no checkpoint, as in a crash.
	equalMaps(t, "with no database", race(func(i int) error { return issue(t, bots[i], "api") }),
		outcomes{ca.StoreUnavailable: 30})
	c.stores.Resume(t)
	for i, r := range c.replicas {
		recovers(t, r, bots[i], "api")
	}

	c.vault.Stop(syscall.SIGKILL)
	equalMaps(t, "ssh with no Vault", race(func(i int) error { return issue(t, bots[i], "host") }),
		outcomes{ca.KeysUnavailable: 30})
	equalMaps(t, "x509 with no Vault", race(func(i int) error { return issue(t, bots[i], "api") }),
		outcomes{succeeded: 30})
	c.vault.Resume(t)
	for i, r := range c.replicas {
		recovers(t, r, bots[i], "host")
	}
	l.isRecorded(t, c.deployment)
}

func TestALostReplySpendsNothingTwice(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, "destinations: {crm: {kind: jwt, audience: a}}\nagents: {bot: {}}\n"+
		"grants: [{name: g, who: bot, what: crm, how: {quota: 1}}]")
	bot, _ := d.agent(t, "bot")
	// A relay that, once told, drops what the CA sends until a credential is recorded, and then hangs up.
	var deaf atomic.Bool
	listener := Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	defer listener.Close()
	first := make(chan net.Conn, 10)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			server, _ := new(net.Dialer).DialContext(t.Context(), "tcp", d.address)
			context.AfterFunc(t.Context(), func() { _ = server.Close() })
			first <- conn
			go func() { _, _ = io.Copy(server, conn) }()
			go func() { _, _ = io.Copy(unlessSet{&deaf, conn}, server) }()
		}
	}()
	c := bot.via(t, listener.Addr().String())
	Must(c.API.GetStatus(t.Context(), &pb.GetStatusRequest{}))(t)
	deaf.Store(true)
	replies := make(chan func(TB) *pb.IssueResponse)
	go func() { replies <- Must(c.Issue(t.Context(), "crm", nil)) }()
	awaitOutput(t, d.server, "method=Issue reason=OK")
	Check(t, (<-first).Close())
	deaf.Store(false)

	reply, records := (<-replies)(t), d.records(t, "--destination", "crm", "--agent", "bot")
	Equal(t, "records", len(records), 2)
	Equal(t, "the first event", records[1].Event, "issue")
	Equal(t, "the serial in the ledger", records[1].Serial, reply.GetSerial())
	Equal(t, "the second event", records[0].Event, "issue.repeat")
	bot.run(t, "issue", "crm", "--out", filepath.Join(Dir(t), "out")).exits(t, 3, "QUOTA_SPENT")
}

type unlessSet struct {
	flag *atomic.Bool
	to   io.Writer
}

func (w unlessSet) Write(p []byte) (int, error) {
	if w.flag.Load() {
		return len(p), nil
	}
	return w.to.Write(p)
}
