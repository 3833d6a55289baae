package engine_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func withPlane(key pki.PublicKey) string {
	return basePolicy + "control_planes: {worker: {key: " + key.String() + ", agents: [bot], environments: [prod]}}\n"
}

func TestATokenWorksOnceAndBriefly(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	token := Must(f.start(f.operator, "bot", nil, 0))(t)
	late := Must(f.start(f.operator, "bot", nil, 0))(t)
	key := newKey(t)

	// The reply is lost after the token was used.
	f.store.misreport.Store(true)
	FailsWith(t, f.enroll(key, token), ca.StoreUnavailable)
	f.store.misreport.Store(false)
	FailsWith(t, f.replica().enroll(newKey(t), token), ca.TokenUsed)
	Check(t, f.enroll(key, token))
	Check(t, f.try(agent{key: key}, "api"))

	before := f.store.commits.Load()
	FailsWith(t, f.enroll(newKey(t), ca.Token{Secret: "a guess"}), ca.TokenInvalid)
	FailsWith(t, f.try(agent{key: newKey(t)}, "api"), ca.UnknownCaller)
	Equal(t, "commits caused by strangers", f.store.commits.Load(), before)

	f.advance(10 * time.Minute)
	FailsWith(t, f.enroll(newKey(t), late), ca.TokenExpired)

	token = Must(f.start(f.operator, "bot", nil, 0))(t)
	Check(t, f.end(f.operator, f.records(ledger.RecordFilter{})[0].Session))
	FailsWith(t, f.enroll(newKey(t), token), ca.SessionEnded)
}

func TestAKeyHasOneRoleAndOneSession(t *testing.T) {
	t.Parallel()
	plane := newKey(t)
	f := newFixture(t, withPlane(plane))
	live, ended := f.agent("bot", 0), f.agent("bot", 0)
	Check(t, f.end(f.operator, ended.id))
	token := Must(f.start(f.operator, "bot", nil, 0))(t)
	for _, key := range []pki.PublicKey{f.operator, plane, live.key, ended.key} {
		FailsWith(t, f.enroll(key, token), ca.KeyInUse)
	}
	Check(t, f.enroll(newKey(t), token)) // None of those failures used the token up.
	FailsWith(t, f.apply(withPlane(f.operator)), ca.BadPolicy, "already belongs")
	FailsWith(t, f.apply(withPlane(live.key)), ca.BadPolicy, "already belongs")
	for _, key := range []pki.PublicKey{plane, live.key} {
		_, err := engine.Open(t.Context(), engine.Config{
			Store:       f.store,
			Keys:        f.keys,
			Witnesses:   f.keys,
			ParsePolicy: policyfile.Stored,
			Operators:   policy.Principals{{Role: policy.RoleOperator, Name: "alice", Key: key.Fingerprint()}},
		})
		FailsWith(t, err, ca.KeyInUse, "operator alice")
	}
}

func TestRemovingAnAgentEndsItsSessions(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	bot, other := f.agent("bot", 0), f.agent("other", 0)
	Check(t, f.apply(strings.ReplaceAll(basePolicy, "bot", "renamed")))
	Check(t, f.apply(basePolicy))
	FailsWith(t, f.try(bot, "api"), ca.SessionEnded)
	FailsWith(t, f.try(other, "api"), ca.NotGranted)
}

func TestOnlyTheAttemptThatSpentADeliverySucceedsAgain(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	verify := func(ctx context.Context, attempt string) error {
		return f.As(t.Context(), proofOf(f.operator), func(caller *engine.Caller) error {
			_, err := f.VerifyWebhook(ctx, caller, "prod", engine.Delivery{
				ID: "whe_1", Signature: "good", Attempt: attempt,
			})
			return err
		})
	}
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	FailsWith(t, verify(gone, "one who left"), ca.StoreUnavailable)
	f.Maintain(t.Context())

	f.store.misreport.Store(true)
	FailsWith(t, verify(t.Context(), "first"), ca.StoreUnavailable)
	f.store.misreport.Store(false)
	Check(t, verify(t.Context(), "first"))
	FailsWith(t, verify(t.Context(), "second"), ca.WebhookReplayed)
	FailsWith(t, verify(t.Context(), ""), ca.WebhookReplayed)
}

func TestAControlPlaneManagesOnlyItsAgents(t *testing.T) {
	t.Parallel()
	plane := newKey(t)
	f := newFixture(t, withPlane(plane))
	mine, theirs := f.agent("bot", 0), f.agent("other", 0)
	Must(f.start(plane, "bot", nil, 0))(t)
	for _, name := range []string{"other", "absent"} {
		_, err := f.start(plane, name, nil, 0)
		FailsWith(t, err, ca.Forbidden)
	}
	list := func(agents ...string) int {
		return len(Must(as(f, plane, func(ctx context.Context, caller *engine.Caller) ([]*engine.Session, error) {
			return f.Sessions(ctx, caller, engine.SessionFilter{Agents: agents, LiveAt: f.now(), Limit: 10})
		}))(t))
	}
	Equal(t, "its sessions", list(), 2)
	Equal(t, "another agent's sessions", list("other"), 0)
	FailsWith(t, f.end(plane, theirs.id), ca.NotFound)
	Check(t, f.end(plane, mine.id))
	Check(t, f.end(plane, mine.id))
	f.advance(10 * time.Minute)
	Equal(t, "live after an end and an unused token", list(), 0)

	Check(t, f.apply(basePolicy))
	_, err := f.start(plane, "bot", nil, 0)
	FailsWith(t, err, ca.UnknownCaller)
}

func TestSessionLimits(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	many := map[string]string{}
	for i := range 33 {
		many[fmt.Sprint("a", i)] = ""
	}
	for _, anchors := range []map[string]string{many, {"a b": "c"}, {"": "c"}, {"a": strings.Repeat("x", 1025)}} {
		_, err := f.start(f.operator, "bot", anchors, 0)
		FailsWith(t, err, ca.BadRequest, "anchor")
	}
	for _, ttl := range []time.Duration{-time.Hour, protocol.MaxSessionTTL + time.Second} {
		_, err := f.start(f.operator, "bot", nil, ttl)
		FailsWith(t, err, ca.BadRequest, "7 days")
	}
	_, err := f.start(f.operator, "bott", nil, 0)
	FailsWith(t, err, ca.NotFound, `did you mean "bot"`)
	Must(f.start(f.operator, "bot", nil, 0))(t)
	Equal(t, "the default", f.records(ledger.RecordFilter{})[0].ExpiresAt.Sub(f.now()), 8*time.Hour)
}

func TestWebhookIDsExpireAndForgeriesAreSampled(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	verify := func(signature string) error {
		_, err := as(f, f.operator, func(ctx context.Context, caller *engine.Caller) (*engine.Webhook, error) {
			return f.VerifyWebhook(ctx, caller, "prod", engine.Delivery{ID: "whe_1", Signature: signature})
		})
		return err
	}
	for range 200 {
		FailsWith(t, verify("bad"), ca.WebhookForged)
	}
	Equal(t, "forgeries in the ledger", len(f.records(ledger.RecordFilter{Outcome: ledger.Refused})), 60)

	f.store.lose.Store(true)
	FailsWith(t, verify("good"), ca.StoreUnavailable)
	f.store.lose.Store(false)
	Check(t, verify("good"))
	f.advance(6 * 24 * time.Hour)
	f.Maintain(t.Context())
	FailsWith(t, verify("good"), ca.WebhookReplayed)
	f.advance(2 * 24 * time.Hour)
	f.Maintain(t.Context())
	Check(t, verify("good"))
}
