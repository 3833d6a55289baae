package e2e

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-ca/mayfly/ca"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// A tied is a deployment whose environment "prod" has its secrets in Vault and its sessions on a stand-in.
type tied struct {
	*deployment

	vault    *Vault
	platform *Platform
	plane    home
}

func initTied(t *testing.T, settings string) *tied {
	t.Helper()
	d := &tied{vault: StartVault(t, false), platform: StartPlatform(t)}
	d.deployment = initVault(t, d.vault, nil)
	d.vault.PutKV(t, "mayfly/prod", map[string]any{"secret": secretA, "key": EnvironmentKey})
	d.configure(t, fmt.Sprintf(`
environments:
  prod:
    secrets: [{vault: {path: mayfly/prod}}]
    platform: {url: %q, environment_id: %s, key: {vault: {path: mayfly/prod}}, sweep_every: 1s}
    %s`, d.platform.URL, EnvironmentID, settings))
	return d
}

func (d *tied) serve(t *testing.T) *tied {
	t.Helper()
	var key string
	d.plane, key = d.deployment.serve(t).keygen(t)
	d.apply(t, crmPolicy+"control_planes: {worker: {key: "+key+", agents: [bot], environments: [prod]}}")
	return d
}

func event(t *testing.T, kind, session string) *pb.VerifyWebhookRequest {
	t.Helper()
	id := "whe_" + rand.Text()
	return deliver(t, secretA, "prod", id, time.Now(),
		fmt.Sprintf(`{"type": "event", "id": %q, "data": {"type": %q, "id": %q}}`, id, kind, session))
}

func (d *tied) start(t *testing.T, session string) result {
	t.Helper()
	return d.plane.run(t, "session", "start", "--environment", "prod", "--platform-session", session)
}

// sandbox has the platform run a session, and returns its enrolled home.
func (d *tied) sandbox(t *testing.T, session string) home {
	t.Helper()
	d.platform.Put(session, "agent_1", EnvironmentID, "running")
	d.plane.verify(t, event(t, "session.status_run_started", session)).ok(t)
	h := home(Dir(t))
	h.pipe(t, d.start(t, session).ok(t), "enroll").exits(t, 0, "Enrolled as bot")
	h.issue(t, "api")
	return h
}

func awaitReason(t *testing.T, want ca.Reason, try func() error) {
	t.Helper()
	Eventually(t, "the reason "+string(want), func() error {
		if err := try(); ca.ReasonOf(err) != want {
			return fmt.Errorf("got %v", err) //nolint:errorlint // It may be nil.
		}
		return nil
	})
}

func TestDeliveriesVerifyByEveryWayIn(t *testing.T) {
	t.Parallel()
	d := initFiles(t)
	d.configure(t, "environments: {prod: {secrets: [{env: SECRET}]}}")
	d.serve(t, "SECRET="+secretA)
	c, json, endpoint := d.client(t), d.web(t, d.identity()), d.web(t)
	every := make([]byte, 256)
	for i := range every {
		every[i] = byte(i)
	}
	for name, way := range map[string]func(*pb.VerifyWebhookRequest) ca.Reason{
		"gRPC": func(r *pb.VerifyWebhookRequest) ca.Reason {
			_, err := c.API.VerifyWebhook(t.Context(), r)
			return ca.ReasonOf(err)
		},
		"JSON": func(r *pb.VerifyWebhookRequest) ca.Reason { return json.call(t, "VerifyWebhook", r).reason(t) },
		"CLI": func(r *pb.VerifyWebhookRequest) ca.Reason {
			_, reason, _ := strings.Cut(d.verify(t, r).stderr, "(WEBHOOK")
			reason, _, _ = strings.Cut(reason, ")")
			return ca.Reason(strings.Replace(reason, "_", "WEBHOOK_", 1))
		},
		"endpoint": func(r *pb.VerifyWebhookRequest) ca.Reason {
			if reply := endpoint.post(t, "/webhooks/prod", r); reply.status != http.StatusNoContent {
				return reply.reason(t)
			}
			return ""
		},
	} {
		for i, body := range [][]byte{
			nil, every, []byte("\ufeff{}\r\n"), []byte(`{"data": [1]}`), bytes.Repeat(every, 4<<20/256),
		} {
			r := deliver(t, secretA, "prod", fmt.Sprint(name, i), time.Now(), string(body))
			Equal(t, r.GetId(), way(r), "")
			Equal(t, "the last record", d.records(t, "--outcome", "verified")[0].Details["id"], r.GetId())
			r.Body = append([]byte("x"), body[min(1, len(body)):]...)
			Equal(t, r.GetId()+", changed", way(r), ca.WebhookForged)
		}
		if name != "endpoint" { // It hangs up on such a body, which a client may notice first.
			Equal(t, name+", too large", way(deliver(t, secretA, "prod", "large", time.Now(),
				strings.Repeat("x", 4<<20+1))), ca.WebhookMalformed)
		}
	}

	r := deliver(t, secretA, "prod", "both", time.Now(), "{}")
	for _, path := range []string{"/webhooks/prod", "/webhooks/prod/", "//webhooks/prod?a=b"} {
		endpoint.post(t, path, r).is(t, http.StatusNoContent) // A repeat too.
	}
	Equal(t, "the last record", d.records(t)[0].Reason, "WEBHOOK_REPLAYED")
	d.verify(t, r).ok(t) // The control plane's own copy is no repeat.
	endpoint.post(t, "/webhooks/../webhooks/prod", r).is(t, http.StatusNotFound)
	endpoint.post(t, "/webhooks/absent", r).is(t, http.StatusNotFound)
	endpoint.post(t, "/webhooks/prod", deliver(t, secretB, "prod", "forged", time.Now(), "{}")).
		is(t, http.StatusUnauthorized)
	endpoint.post(t, "/webhooks/prod", deliver(t, secretA, "prod", "stale", time.Now().Add(-time.Hour), "{}")).
		is(t, http.StatusUnauthorized)
	endpoint.post(t, "/webhooks/prod", &pb.VerifyWebhookRequest{}).is(t, http.StatusBadRequest)
}

func TestAWholeLife(t *testing.T) {
	t.Parallel()
	d := initTied(t, "").serve(t)
	told := d.sandbox(t, "sesn_told")
	lost := d.sandbox(t, "sesn_lost")
	deleted := d.sandbox(t, "sesn_deleted")
	idle := d.sandbox(t, "sesn_idle")
	endpoint := d.web(t)
	d.platform.Put("sesn_idle", "agent_1", EnvironmentID, "idle")
	endpoint.post(t, "/webhooks/prod", event(t, "session.status_idled", "sesn_idle")).is(t, http.StatusNoContent)
	endpoint.post(t, "/webhooks/prod", event(t, "session.status_terminated", "sesn_told")).is(t, http.StatusNoContent)
	told.run(t, "issue", "api", "--out", Dir(t)).exits(t, 3, "SESSION_ENDED")
	d.start(t, "sesn_told").exits(t, 3, "SESSION_ENDED")

	d.platform.Put("sesn_lost", "agent_1", EnvironmentID, "terminated")
	d.platform.Put("sesn_deleted", "", "", "")
	for _, h := range []home{lost, deleted} {
		c := h.client(t)
		awaitReason(t, ca.SessionEnded, func() error { return issue(t, c, "api") })
	}
	idle.issue(t, "api")
	Contains(t, d.run(t, "audit", "list", "--outcome", "changed").ok(t), "cause=sweep",
		"cause=session.status_terminated")
	for _, r := range d.platform.Requests() {
		if path := r.URL.Path; !strings.HasPrefix(path, "/v1/sessions/sesn_") &&
			!strings.HasSuffix(path, "/work/stats") {
			t.Fatalf("the CA asked for %s, want only a session or the queue's statistics", path)
		}
	}
}

func TestNoFaultOfThePlatformStartsOrEndsASession(t *testing.T) {
	t.Parallel()
	for name, fault := range PlatformFaults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := &tied{deployment: initFiles(t), platform: StartPlatform(t)}
			Write(t, d.dir, "secret", secretA)
			Write(t, d.dir, "key", EnvironmentKey)
			d.configure(t, fmt.Sprintf("environments: {prod: {secrets: [{file: secret}], platform: {url: %q, "+
				"environment_id: %s, key: {file: key}, sweep_every: 1s}}}", d.platform.URL, EnvironmentID))
			live := d.serve(t).sandbox(t, "sesn_live")
			d.platform.Put("sesn_new", "agent_1", EnvironmentID, "running")
			d.platform.Fault.Store(&fault)
			d.start(t, "sesn_new").exits(t, 1, "PLATFORM_UNAVAILABLE")
			awaitOutput(t, d.server, "the sweep could not confirm")
			live.issue(t, "api")
			Equal(t, "sessions", strings.Count(d.run(t, "session", "list", "--all").ok(t), "sesn_"), 1)
			lacks(t, "the server's log", d.server.Output(), EnvironmentKey)
		})
	}
}

func TestSecretsChangeWithoutARestart(t *testing.T) {
	t.Parallel()
	d := initTied(t, "").serve(t)
	verifier := func(d *deployment) func(string) (string, error) {
		c := d.client(t)
		return func(secret string) (string, error) {
			reply, err := c.API.VerifyWebhook(t.Context(), deliver(t, secret, "prod", rand.Text(), time.Now(), "{}"))
			return reply.GetSecretVersion(), err
		}
	}
	verify := verifier(d.deployment)
	put := func(secret, key string) {
		d.vault.PutKV(t, "mayfly/prod", map[string]any{"secret": secret, "key": key})
	}
	put(secretB, EnvironmentKey)
	Equal(t, "the very first delivery's version", Must(verify(secretB))(t), "2")

	// The overlap outlasts a restart, and a change to the other field.
	put(secretB, "sk-ant-oat01-revoked")
	d.crash(t)
	verify = verifier(d.deployment)
	Equal(t, "version", Must(verify(secretA))(t), "1")
	Equal(t, "the ledger's", d.records(t, "--outcome", "verified")[0].Details["version"], "1")
	d.run(t, "status").exits(t, 0, "works until", "FAILING", "does not accept the environment's key")

	put(EnvironmentKey, secretB) // The two the wrong way round.
	status := d.run(t, "status").exits(t, 0, "environment key (sk-ant-)", "this is a signing secret")
	lacks(t, "the status", status.stdout, EnvironmentKey, secretB[12:40])
	Must(verify(secretB))(t)

	put(secretC, EnvironmentKey)
	Check(t, d.vault.Root.KVv2("secret").DeleteVersions(t.Context(), "mayfly/prod", []int{4}))
	lacks(t, "the status", d.run(t, "status").ok(t), "FAILING")
	for _, old := range []string{secretA, secretB} {
		_, err := verify(old)
		FailsWith(t, err, ca.WebhookForged)
	}
	d.platform.Put("sesn_1", "agent_1", EnvironmentID, "running")
	d.start(t, "sesn_1").ok(t)

	d.vault.Seal(t)
	d.run(t, "status").exits(t, 1, "SECRET_FAILING")
	Must(verify(secretC))(t)
}

func TestAnOldSecretStopsAfterTheOverlap(t *testing.T) {
	t.Parallel()
	d := initTied(t, "overlap: 3s\n  local: {secrets: [{file: secret}], overlap: 3s}")
	Write(t, d.dir, "secret", secretA)
	c := d.serve(t).client(t)
	d.vault.PutKV(t, "mayfly/prod", map[string]any{"secret": secretB, "key": EnvironmentKey})
	Write(t, d.dir, "secret", secretB)
	changed := time.Now()
	for _, environment := range []string{"local", "prod"} {
		verify := func(secret string) error {
			_, err := c.API.VerifyWebhook(t.Context(), deliver(t, secret, environment, rand.Text(), time.Now(), "{}"))
			return err
		}
		Check(t, verify(secretB))
		awaitReason(t, ca.WebhookForged, func() error { return verify(secretA) })
		atLeast(t, "the time for which the old secret worked", time.Since(changed), 2*time.Second)
	}
}

func TestDeliveriesThatComeTogetherAllSeeANewSecret(t *testing.T) {
	t.Parallel()
	d := initTied(t, "").serve(t)
	c := d.client(t)
	verify := func(secret string) error {
		_, err := c.API.VerifyWebhook(t.Context(), deliver(t, secret, "prod", rand.Text(), time.Now(), "{}"))
		return err
	}
	FailsWith(t, verify(secretC), ca.WebhookForged) // A forger has just had the secrets read.
	d.vault.PutKV(t, "mayfly/prod", map[string]any{"secret": secretB, "key": EnvironmentKey})
	var g errgroup.Group
	for range 20 {
		g.Go(func() error { return verify(secretB) })
	}
	Check(t, g.Wait())
	d.vault.Seal(t)
	FailsWith(t, verify(secretC), ca.KeysUnavailable)
}

func TestASessionIsRefusedWhileItsEnvironmentIsMissing(t *testing.T) {
	t.Parallel()
	d := initTied(t, "").serve(t)
	bot, config := d.sandbox(t, "sesn_1"), Read(t, d.config())
	d.edit(t, "\n  prod:", "\n  renamed:")
	d.crash(t)
	bot.run(t, "issue", "api", "--out", Dir(t)).exits(t, 3, "environment prod")
	Write(t, d.dir, "mayfly.yaml", config)
	d.crash(t)
	bot.issue(t, "api")
}
