package engine_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

var workloadPolicy = strings.Replace(basePolicy, "agents: {bot: {}, other: {}}", `
agents:
  bot:
    workloads:
      - issuer: cluster
        claims: {sub: "system:serviceaccount:agents:bot"}
        instance: /kubernetes.io/pod/uid
        anchors: {namespace: /kubernetes.io/namespace}
  other:
    workloads:
      - {issuer: ci, claims: {repository_id: 74, ref: [refs/heads/main]}, instance: [run_id, run_attempt]}
control_planes:
  people: {issuer: ci, claims: {groups: admins}}
  alone: {issuer: ci, claims: {email: ops@acme.example}}
  pointed: {issuer: ci, claims: {/email: pki@acme.example}}`, 1)

func identityToken(t *testing.T, issuer, claims string) *policy.IdentityToken {
	t.Helper()
	token := &policy.IdentityToken{Issuer: issuer, URL: "https://" + issuer}
	decoder := json.NewDecoder(strings.NewReader(claims))
	decoder.UseNumber()
	Check(t, decoder.Decode(&token.Claims))
	return token
}

func pod(t *testing.T, uid string) *policy.IdentityToken {
	t.Helper()
	return identityToken(t, "cluster", fmt.Sprintf(`{
		"sub": "system:serviceaccount:agents:bot",
		"kubernetes.io": {"namespace": "agents", "pod": {"uid": %q}}
	}`, uid))
}

func TestARunGetsOneSession(t *testing.T) {
	t.Parallel()
	f := newFixture(t, workloadPolicy)
	token := pod(t, "1")
	var (
		wg     sync.WaitGroup
		winner atomic.Pointer[agent]
	)
	for range 20 {
		key := newKey(t)
		wg.Go(func() {
			s, err := f.EnrollWorkload(t.Context(), proofOf(key), token)
			if ca.ReasonOf(err) == ca.TokenUsed {
				return
			}
			if err != nil {
				t.Errorf("enrolling: %v", err)
			} else if earlier := winner.Swap(&agent{key, s.ID}); earlier != nil {
				t.Errorf("the run got both session %s and session %s", earlier.id, s.ID)
			}
		})
	}
	wg.Wait()
	bot := *winner.Load()
	Check(t, f.try(bot, "api"))
	again := Must(f.EnrollWorkload(t.Context(), proofOf(bot.key), token))(t)
	Equal(t, "after a lost reply", fmt.Sprint(again.ID, again.Anchors), bot.id+"map[namespace:agents]")
	_, err := f.EnrollWorkload(t.Context(), proofOf(bot.key), pod(t, "2"))
	FailsWith(t, err, ca.KeyInUse)

	Check(t, f.end(f.operator, bot.id))
	for range 2 {
		_, err = f.EnrollWorkload(t.Context(), proofOf(newKey(t)), token)
		FailsWith(t, err, ca.SessionEnded)
		f.advance(360 * 24 * time.Hour)
		f.Maintain(t.Context())
	}
	Must(f.EnrollWorkload(t.Context(), proofOf(newKey(t)), token))(t) // The run is forgotten a year after its session.
	Must(f.EnrollWorkload(t.Context(), proofOf(newKey(t)), pod(t, "2")))(t)
	Must(f.revoke(engine.ByAgent, "bot"))(t)
	_, err = f.EnrollWorkload(t.Context(), proofOf(newKey(t)), pod(t, "3"))
	FailsWith(t, err, ca.Revoked)
}

func TestWhomATokenStandsFor(t *testing.T) {
	t.Parallel()
	f := newFixture(t, workloadPolicy)
	const run = `"repository_id": "74", "ref": "refs/heads/main", "run_id": 9007199254740993`
	for claims, want := range map[string]string{
		run + `, "run_attempt": "1"`: "agent other",
		run + `, "run_attempt": "2"`: "agent other",
		run:                          "BEARER_INVALID",
		run + `, "run_attempt": "3", "groups": ["admins"]`:         "UNKNOWN_CALLER", // It matches two roles.
		`"repository_id": "74", "ref": "refs/heads/main2"`:         "UNKNOWN_CALLER",
		`"sub": "system:serviceaccount:agents:bot"`:                "UNKNOWN_CALLER", // It is another issuer's.
		`"sub": "u1", "groups": ["staff", "admins"]`:               "control-plane/people/u1",
		`"sub": "", "common_name": "a.access", "groups": "admins"`: "control-plane/people/a.access",
		`"groups": [["admins"]]`:                                   "UNKNOWN_CALLER",
		`"sub": "u2", "email": "ops@acme.example"`:                 "UNKNOWN_CALLER",
		`"email": "pki@acme.example", "email_verified": false`:     "UNKNOWN_CALLER",
		`"email": "ops@acme.example", "email_verified": false`:     "UNKNOWN_CALLER",
	} {
		token := identityToken(t, "ci", "{"+claims+"}")
		got := ""
		_ = f.As(t.Context(), engine.Proof{Token: token}, func(caller *engine.Caller) error {
			got = caller.String()
			return nil
		})
		if s, err := f.EnrollWorkload(t.Context(), proofOf(newKey(t)), token); err == nil {
			got += "agent " + s.Agent
		} else if got == "" {
			got = string(ca.ReasonOf(err))
		}
		Equal(t, claims, got, want)
	}
}

func TestAnEmailAddressCountsOnlyIfItIsVerified(t *testing.T) {
	t.Parallel()
	f := newFixture(t, strings.Replace(workloadPolicy, "control_planes:", `
      - {issuer: ci, claims: {sub: anchored}, instance: run_id, anchors: {owner: email}}
      - {issuer: ci, claims: {sub: named}, instance: /email}
control_planes:`, 1))
	for _, claims := range []string{
		`"email": "ops@acme.example"`,
		`"email": "pki@acme.example"`,
		`"email": "a@acme.example", "sub": "anchored", "run_id": 1`,
		`"email": "b@acme.example", "sub": "named"`,
	} {
		key := newKey(t)
		use := func(more string) error {
			token := identityToken(t, "ci", "{"+claims+more+"}")
			if token.Claims["sub"] == nil {
				return f.As(t.Context(), engine.Proof{Token: token}, func(*engine.Caller) error { return nil })
			}
			_, err := f.EnrollWorkload(t.Context(), proofOf(key), token)
			return err
		}
		FailsWith(t, use(""), ca.UnknownCaller, "has no email_verified", "trust_email")
		for _, value := range []string{"false", `"false"`, `"False"`, "0", "[true]"} {
			FailsWith(t, use(`, "email_verified": `+value), ca.UnknownCaller, "email address is not verified")
		}
		Check(t, use(`, "email_verified": true`))
		Check(t, use(`, "email_verified": "true"`))
	}
}
