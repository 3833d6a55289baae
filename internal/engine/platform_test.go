package engine_test

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// A platform is a fake agent platform. It is unavailable when asked about a session that it does not have.
type platform map[string]engine.PlatformSession

func (p platform) Pace(context.Context) error { return nil }

func (p platform) Session(_ context.Context, id string) (engine.PlatformSession, error) {
	s, ok := p[id]
	if !ok {
		return s, ca.Errorf(ca.PlatformUnavailable, "down")
	}
	return s, nil
}

func (f *fixture) startAs(by pki.PublicKey, req engine.SessionRequest) (ca.Token, error) {
	return as(f, by, func(ctx context.Context, caller *engine.Caller) (ca.Token, error) {
		_, token, err := f.StartSession(ctx, caller, req)
		return token, err
	})
}

// sandbox starts a platform's session of bot, and enrols a new key.
func (f *fixture) sandbox(environment, id string) (agent, error) {
	key := newKey(f.t)
	token, err := f.startAs(f.operator, engine.SessionRequest{
		Agent: "bot", Environment: environment, PlatformSession: id,
	})
	if err != nil {
		return agent{}, err
	}
	s, _, err := f.Enroll(f.t.Context(), proofOf(key), token)
	if err != nil {
		return agent{}, err
	}
	return agent{key, s.ID}, nil
}

func (f *fixture) event(environment, kind, id string) *engine.Webhook {
	f.t.Helper()
	return Must(as(f, f.operator, func(ctx context.Context, caller *engine.Caller) (*engine.Webhook, error) {
		return f.VerifyWebhook(ctx, caller, environment, engine.Delivery{
			ID:        kind + id,
			Signature: "good",
			Body:      fmt.Appendf(nil, `{"type": "event", "data": {"type": %q, "id": %q}}`, kind, id),
		})
	}))(f.t)
}

var mappedPolicy = strings.Replace(basePolicy, "{bot: {}, other: {}}",
	"{bot: {platform_ids: [agent_1]}, other: {platform_ids: [agent_2]}}", 1)

func TestOnlyThePlatformSaysWhoseASessionIs(t *testing.T) {
	t.Parallel()
	plane := newKey(t)
	f := newFixture(t,
		mappedPolicy+"control_planes: {worker: {key: "+plane.String()+", agents: [bot], environments: [asked, prod]}}")
	maps.Copy(f.platform, platform{
		"bots":     {Agent: "agent_1"},
		"others":   {Agent: "agent_2"},
		"unmapped": {Agent: "agent_3"},
		"over":     {Agent: "agent_1", Over: true},
		"foreign":  {Agent: "agent_1", Foreign: true},
	})
	for _, c := range []struct {
		agent, environment, id string
		want                   ca.Reason
	}{
		{"bot", "asked", "others", ca.Forbidden},
		{"", "asked", "others", ca.Forbidden}, // The agent is not this control plane's.
		{"bot", "asked", "unmapped", ca.Forbidden},
		{"bot", "asked", "foreign", ca.Forbidden},
		{"bot", "asked", "over", ca.SessionEnded},
		{"bot", "asked", "unanswered", ca.PlatformUnavailable},
		{"bot", "asked", "../environments", ca.BadRequest},
		{"bot", "asked", "", ca.BadRequest},
		{"bot", "absent", "bots", ca.Forbidden},
		{"bot", "prod", "bots", ca.Forbidden}, // The platform cannot be bypassed.
		{"bot", "", "", ca.Forbidden},
	} {
		_, err := f.startAs(plane, engine.SessionRequest{
			Agent: c.agent, Environment: c.environment, PlatformSession: c.id,
		})
		Equal(t, fmt.Sprint(c), ca.ReasonOf(err), c.want)
	}
	Equal(t, "sessions", len(Must(f.store.Sessions(t.Context(), engine.SessionFilter{Limit: 10}))(t)), 0)
	Must(f.startAs(plane, engine.SessionRequest{Environment: "asked", PlatformSession: "bots"}))(t)
	Equal(t, "the agent", f.records(ledger.RecordFilter{})[0].Agent, "bot")
}

func TestARebuiltSandboxReplacesTheKeyAndKeepsTheLimits(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	req := engine.SessionRequest{
		Agent:           "bot",
		Environment:     "prod",
		PlatformSession: "sesn_1",
		Anchors:         map[string]string{"cap": "5"},
		TTL:             time.Hour,
	}
	var wg sync.WaitGroup
	for range 20 {
		wg.Go(func() { _, _ = f.startAs(f.operator, req) })
	}
	wg.Wait()
	Equal(t, "sessions", len(Must(f.store.Sessions(t.Context(), engine.SessionFilter{Limit: 10}))(t)), 1)
	superseded := Must(f.startAs(f.operator, req))(t)
	old := Must(f.sandbox("prod", "sesn_1"))(t)
	FailsWith(t, f.enroll(newKey(t), superseded), ca.TokenInvalid)

	f.advance(30 * time.Minute)
	req.TTL = protocol.MaxSessionTTL
	token := Must(f.startAs(f.operator, req))(t)
	rebuilt := agent{newKey(t), old.id}
	held := Must(f.issue(old, engine.Request{Destination: "api"}))(t) // A token alone changes nothing.
	Check(t, f.enroll(rebuilt.key, token))
	Check(t, f.try(rebuilt, "api"))
	FailsWith(t, f.try(old, "api"), ca.UnknownCaller)
	FailsWith(t, f.enroll(old.key, token), ca.TokenUsed)
	f.mustBeRevoked("api", held.Serial)

	req.Anchors = map[string]string{"cap": "5000"}
	_, err := f.startAs(f.operator, req)
	FailsWith(t, err, ca.Forbidden, "other anchors")
	_, err = f.startAs(f.operator, engine.SessionRequest{
		Agent: "other", Environment: "prod", PlatformSession: "sesn_1",
	})
	FailsWith(t, err, ca.Forbidden, "another agent")
	f.advance(30 * time.Minute)
	FailsWith(t, f.try(rebuilt, "api"), ca.SessionExpired)
	_, err = f.sandbox("prod", "sesn_1")
	FailsWith(t, err, ca.SessionExpired)
}

func TestOnlyTerminatedAndDeletedEndASession(t *testing.T) {
	t.Parallel()
	f := newFixture(t, basePolicy)
	for _, kind := range []string{"session.status_terminated", "session.deleted"} {
		id := "sesn_" + kind
		bot := Must(f.sandbox("prod", id))(t)
		for _, harmless := range []string{
			"session.status_idled",
			"session.idled",
			"session.thread_terminated",
			"session.thread_idled",
			"session.status_run_started",
			"agent.deleted",
			"session.new_tomorrow",
		} {
			Equal(t, harmless, *f.event("prod", harmless, id), engine.Webhook{
				SignedBy: engine.SignedBy{Secret: 1}, Type: harmless, Subject: id,
			})
		}
		f.event("asked", kind, id) // An event of another environment changes nothing.
		held := Must(f.issue(bot, engine.Request{Destination: "api"}))(t)
		Equal(t, "ended", f.event("prod", kind, id).Ended, bot.id)
		FailsWith(t, f.try(bot, "api"), ca.SessionEnded)
		f.mustBeRevoked("api", held.Serial)

		f.event("prod", kind, "early"+id)
		f.advance(protocol.MaxSessionTTL)
		f.Maintain(t.Context())
		for _, id := range []string{id, "early" + id} {
			_, err := f.sandbox("prod", id)
			FailsWith(t, err, ca.SessionEnded)
		}
	}
}

func TestTheSweepEndsOnlyWhatThePlatformCallsOver(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mappedPolicy)
	sessions := map[string]agent{"elsewhere": Must(f.sandbox("prod", "over"))(t)}
	for _, id := range []string{"over", "live", "unanswered"} {
		f.platform[id] = engine.PlatformSession{Agent: "agent_1"}
		sessions[id] = Must(f.sandbox("asked", id))(t)
	}
	f.platform["over"] = engine.PlatformSession{Over: true}
	delete(f.platform, "unanswered")
	FailsWith(t, f.Sweep(t.Context(), "asked"), ca.PlatformUnavailable)
	for id, s := range sessions {
		var want ca.Reason
		if id == "over" {
			want = ca.SessionEnded
		}
		Equal(t, "the answer to "+id, ca.ReasonOf(f.try(s, "api")), want)
	}
}
