package e2e

import (
	"encoding/base64"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/mayfly-ca/mayfly/ca"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// Their base64 differs between the alphabets, and needs padding.
var secretA, secretB, secretC = testSecret("a"), testSecret("b"), testSecret("c")

func testSecret(letter string) string {
	return "whsec_" + base64.StdEncoding.EncodeToString([]byte("\xfb\xff\xbf"+strings.Repeat(letter, 29)))
}

// deliver signs with the reference library.
func deliver(t *testing.T, secret, environment, id string, at time.Time, body string) *pb.VerifyWebhookRequest {
	t.Helper()
	signature := Must(Must(standardwebhooks.NewWebhook(secret))(t).Sign(id, at, []byte(body)))(t)
	return &pb.VerifyWebhookRequest{
		Environment: environment,
		Id:          id,
		Timestamp:   strconv.FormatInt(at.Unix(), 10),
		Signature:   signature,
		Body:        []byte(body),
	}
}

func (h home) verify(t *testing.T, r *pb.VerifyWebhookRequest) result {
	t.Helper()
	return h.pipe(t, string(r.GetBody()), "webhook", "verify", r.GetEnvironment(), "--id", r.GetId(), "--timestamp",
		r.GetTimestamp(), "--signature", r.GetSignature())
}

func TestOnlyAFirstGenuineTimelyDeliveryVerifies(t *testing.T) {
	t.Parallel()
	v := StartVault(t, false)
	d := initVault(t, v, nil)
	urlSafe := strings.NewReplacer("+", "-", "/", "_", "=", "").Replace
	v.PutKV(t, "mayfly/prod", map[string]any{"secret": secretA})
	Write(t, d.dir, "b.secret", "\ufeff"+urlSafe(secretB)+"\r\n")
	d.configure(t, `
environments:
  prod:
    secrets:
      - vault: {path: mayfly/prod}
      - file: b.secret
      - env: THIRD
  staging: {secrets: [{env: THIRD}]}
`)
	env := "THIRD=" + strings.TrimRight(secretC, "=")
	d.serve(t, env)
	plane, key := d.keygen(t)
	d.apply(t, simplePolicy(t)+"control_planes: {worker: {key: "+key+", environments: [prod]}}")

	now, body := time.Now(), "\ufeff{\"any\": \"\xff\x00 bytes\"}\r\n"
	for i, secret := range []string{secretA, secretB, secretC} {
		plane.verify(t, deliver(t, secret, "prod", "whe_"+strconv.Itoa(i), now, body)).exits(t, 0, "Verified")
		if got := d.records(t, "--outcome", "verified")[0].Details["secret"]; got != strconv.Itoa(i+1) {
			t.Errorf("the ledger says that secret %s signed, not %d", got, i+1)
		}
	}
	plane.verify(t, deliver(t, secretA, "prod", "largest", now, strings.Repeat("x", 4<<20))).exits(t, 0)

	changed := deliver(t, secretA, "prod", "whe_9", now, body)
	changed.Body = append(changed.Body, ' ')
	unsigned := deliver(t, secretA, "prod", "whe_9", now, body)
	unsigned.Signature = ""
	for _, c := range []struct {
		reason   string
		delivery *pb.VerifyWebhookRequest
	}{
		{"WEBHOOK_REPLAYED", deliver(t, secretA, "prod", "whe_0", now, body)},
		{"WEBHOOK_REPLAYED", deliver(t, secretB, "prod", "whe_0", now.Add(time.Minute), body)}, // A retry.
		// A forger does not learn which ids have been used.
		{"WEBHOOK_FORGED", deliver(t, testSecret("x"), "prod", "whe_0", now, body)},
		{"WEBHOOK_FORGED", changed},
		{"WEBHOOK_STALE", deliver(t, secretA, "prod", "whe_9", now.Add(-10*time.Minute), body)},
		{"WEBHOOK_STALE", deliver(t, secretA, "prod", "whe_9", now.Add(10*time.Minute), body)},
		{"WEBHOOK_MALFORMED", unsigned},
		{"WEBHOOK_MALFORMED", deliver(t, secretA, "prod", "whe_9", now, strings.Repeat("x", 4<<20+1))},
		{"FORBIDDEN", deliver(t, secretC, "staging", "whe_9", now, body)},
		{"FORBIDDEN", deliver(t, secretC, "nowhere", "whe_9", now, body)},
	} {
		plane.verify(t, c.delivery).exits(t, 3, c.reason)
	}

	d.crash(t, env)
	plane.verify(t, deliver(t, secretA, "prod", "whe_0", now, body)).exits(t, 3, "WEBHOOK_REPLAYED")
	plane.verify(t, deliver(t, secretA, "prod", "whe_9", now, body)).exits(t, 0) // No failure has spent it.
	d.verify(t, deliver(t, secretC, "staging", "whe_0", now, body)).exits(t, 0)  // Ids are per environment.

	c, racing, reasons := plane.client(t), deliver(t, secretA, "prod", "racing", now, body), make(chan ca.Reason, 50)
	var wg sync.WaitGroup
	for range cap(reasons) {
		wg.Go(func() {
			_, err := c.API.VerifyWebhook(t.Context(), racing)
			reasons <- ca.ReasonOf(err)
		})
	}
	wg.Wait()
	close(reasons)
	counts := map[ca.Reason]int{}
	for reason := range reasons {
		counts[reason]++
	}
	if counts[""] != 1 || counts[ca.WebhookReplayed] != 49 {
		t.Errorf("50 copies at once gave %v", counts)
	}

	// Nothing secret was said or kept.
	token := Must(ca.ParseToken(d.run(t, "session", "start", "bot").ok(t)))(t)
	kept := d.server.Output() + d.run(t, "status").ok(t) + Read(t, d.dir, "mayfly.db") + Read(t, d.dir, "mayfly.db-wal")
	for _, secret := range []string{
		secretA[12:40],
		secretB[12:40],
		secretC[12:40],
		token.Secret,
		strings.TrimSpace(Read(t, d.dir, "vault-secret-id")),
		"hvs.",
	} {
		if strings.Contains(kept, secret) {
			t.Errorf("%q is in the log, the status or the database", secret)
		}
	}
}

func TestABadWebhookSecretStopsStartUp(t *testing.T) {
	t.Parallel()
	d := initVault(t, StartVault(t, false), nil)
	base := Read(t, d.config())
	Write(t, d.dir, "short", "whsec_c2hvcnQtc2VjcmV0")
	for source, mistake := range map[string]string{
		"{file: short}":                  "too short: 12 bytes",
		"{file: missing}":                "no such file",
		"{env: NOT_SET_ANYWHERE}":        "NOT_SET_ANYWHERE is empty or not set",
		"{vault: {path: mayfly/absent}}": "secret/mayfly/absent",
		"{vault: {path: someone/elses}}": "Vault denied",
	} {
		Write(t, d.dir, "mayfly.yaml", base+"environments: {prod: {secrets: ["+source+"]}}")
		r := mayfly(t, "", "serve", "--config", d.config()).exits(t, 1, "environment prod", mistake)
		if strings.Contains(r.stderr, "c2hvcnQ") {
			t.Errorf("the secret is in the error:\n%s", r.stderr)
		}
	}
}

func TestAProxysNotFoundDropsNoSecret(t *testing.T) {
	t.Parallel()
	v := StartVault(t, false)
	d := initVault(t, v, nil)
	var down atomic.Bool
	backend := httputil.NewSingleHostReverseProxy(Must(url.Parse(v.Address))(t))
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			http.NotFound(w, r)
			return
		}
		backend.ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	d.edit(t, v.Address, proxy.URL)
	d.configure(t, "environments: {prod: {secrets: [{vault: {path: mayfly/prod}}]}}")
	v.PutKV(t, "mayfly/prod", map[string]any{"secret": secretA, "key": "the environment's key"})
	d.serve(t).apply(t, simplePolicy(t))

	down.Store(true)
	d.verify(t, deliver(t, secretB, "prod", "unknown", time.Now(), "{}")).exits(t, 1, "KEYS_UNAVAILABLE")
	d.verify(t, deliver(t, secretA, "prod", "genuine", time.Now(), "{}")).ok(t)

	// Vault's own word does drop it, and the command in the hint keeps the other field.
	down.Store(false)
	Check(t, v.Root.KVv2("secret").Delete(t.Context(), "mayfly/prod"))
	status := d.run(t, "status").stdout
	hint := regexp.MustCompile("`(vault kv .*?)`").FindStringSubmatch(status)
	if hint == nil {
		t.Fatalf("the status suggests no Vault command:\n%s", status)
	}
	d.verify(t, deliver(t, secretA, "prod", "later", time.Now(), "{}")).exits(t, 3, "WEBHOOK_FORGED")
	shell(t, d.dir, hint[1], "VAULT_ADDR="+v.Address, "VAULT_TOKEN="+v.Root.Token())
	d.verify(t, deliver(t, secretA, "prod", "later", time.Now(), "{}")).ok(t)
	stored := Must(v.Root.KVv2("secret").Get(t.Context(), "mayfly/prod"))(t)
	Equal(t, "the other field", stored.Data["key"], any("the environment's key"))
}
