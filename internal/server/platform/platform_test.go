package platform_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"golang.org/x/time/rate"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/server/platform"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func start(t *testing.T) (*Platform, *platform.Client) {
	t.Helper()
	p := StartPlatform(t)
	p.Put("sesn_1", "agent_1", EnvironmentID, "idle")
	return p, &platform.Client{
		URL:           p.URL,
		EnvironmentID: EnvironmentID,
		Key:           func() string { return EnvironmentKey },
		Transport:     &http.Transport{},
		Sweeps:        rate.NewLimiter(platform.SweepRate, 1),
	}
}

// requestsTo returns the requests so far, without the headers that only describe the program that sent them.
func requestsTo(p *Platform) (text string) {
	for _, r := range p.Requests() {
		for name := range r.Header {
			if name == "User-Agent" || name == "Accept-Encoding" || strings.HasPrefix(name, "X-Stainless-") {
				r.Header.Del(name)
			}
		}
		text += fmt.Sprintln(r.Method, r.RequestURI, r.Header)
	}
	return text
}

func TestTheStandInAndTheClientAgreeWithTheSDK(t *testing.T) {
	p, c := start(t)
	sdk := anthropic.NewClient(
		option.WithoutEnvironmentDefaults(),
		option.WithBaseURL(p.URL),
		option.WithAuthToken(EnvironmentKey),
		option.WithMaxRetries(0),
	)
	sessions, work := sdk.Beta.Sessions, sdk.Beta.Environments.Work

	s := Must(sessions.Get(t.Context(), "sesn_1", anthropic.BetaSessionGetParams{}))(t)
	Equal(
		t,
		"the SDK's reading",
		fmt.Sprint(s.ID, " ", s.Agent.ID, " ", s.Agent.Version, " ", s.EnvironmentID),
		"sesn_1 agent_1 3 "+EnvironmentID,
	)
	Equal(t, "its status", s.Status, anthropic.BetaManagedAgentsSessionStatusIdle)
	stats := Must(work.Stats(t.Context(), EnvironmentID, anthropic.BetaEnvironmentWorkStatsParams{}))(t)
	Equal(t, "workers", stats.WorkersPolling, 1)
	Equal(
		t,
		"fields that the SDK does not know",
		len(s.JSON.ExtraFields)+len(s.Agent.JSON.ExtraFields)+len(stats.JSON.ExtraFields),
		0,
	)
	want := requestsTo(p)

	Equal(t, "our reading", Must(c.Session(t.Context(), "sesn_1"))(t), engine.PlatformSession{Agent: "agent_1"})
	Check(t, c.Check(t.Context()))
	Equal(t, "our requests", requestsTo(p), want)

	_, err := sessions.Get(t.Context(), "sesn_2", anthropic.BetaSessionGetParams{})
	e, _ := errors.AsType[*anthropic.Error](err)
	Equal(t, "the SDK's reading of a 404", string(e.Type()), "not_found_error")
	p.Put("sesn_3", "agent_1", EnvironmentID, string(anthropic.BetaManagedAgentsSessionStatusTerminated))
	p.Put("sesn_4", "agent_1", "env_other", "running")
	Equal(t, "deleted", Must(c.Session(t.Context(), "sesn_2"))(t).Over, true)
	Equal(t, "terminated", Must(c.Session(t.Context(), "sesn_3"))(t).Over, true)
	Equal(
		t,
		"another environment's",
		Must(c.Session(t.Context(), "sesn_4"))(t),
		engine.PlatformSession{Agent: "agent_1", Foreign: true},
	)
}

func TestNoFaultPassesForAnAnswer(t *testing.T) {
	for name, fault := range PlatformFaults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, c := start(t)
			p.Fault.Store(&fault)
			s, err := c.Session(t.Context(), "sesn_1")
			FailsWith(t, err, ca.PlatformUnavailable)
			Equal(t, "the answer", s, engine.PlatformSession{})
			if text := fmt.Sprint(err, errors.Unwrap(err)); strings.Contains(text, EnvironmentKey) {
				t.Errorf("the error contains the key: %s", text)
			}
			if requests := requestsTo(p); strings.Contains(requests, "elsewhere") {
				t.Errorf("a redirect was followed:\n%s", requests)
			}

			// The sweep backs off.
			soon, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			defer cancel()
			Fails(t, c.Pace(soon), "deadline")
		})
	}
}

func TestNothingIsSentUntilRetryAfter(t *testing.T) {
	for status, retryAfter := range map[int]string{
		http.StatusTooManyRequests:    "50",
		http.StatusServiceUnavailable: time.Now().Add(50 * time.Second).UTC().Format(http.TimeFormat),
		529:                           "50",
	} {
		p, c := start(t)
		p.Fault.Store(new(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", retryAfter)
			w.WriteHeader(status)
		})))
		for range 10 {
			_, err := c.Session(t.Context(), "sesn_1")
			FailsWith(t, err, ca.PlatformUnavailable, "limiting")
			if seconds := ca.AsError(err).RetryAfter; seconds < 20 || seconds > 51 {
				t.Fatalf("after status %d the caller is told to wait %d seconds, want about 50", status, seconds)
			}
		}
		Equal(t, "requests", len(p.Requests()), 1)
	}
}

func TestTheSweepKeepsToItsRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &platform.Client{Sweeps: rate.NewLimiter(platform.SweepRate, 1)}
		began := time.Now()
		for range platform.SweepRate + 1 {
			Check(t, c.Pace(t.Context()))
		}
		Equal(t, "the time taken", time.Since(began).Round(time.Millisecond), time.Second)
	})
}

func TestTheStandInsWorkQueueAgreesWithTheSDK(t *testing.T) {
	p, _ := start(t)
	sdk := anthropic.NewClient(option.WithoutEnvironmentDefaults(), option.WithBaseURL(p.URL),
		option.WithAuthToken(EnvironmentKey), option.WithMaxRetries(0))
	work, id := sdk.Beta.Environments.Work, p.QueueWork("session", "sesn_1")
	poll := func() *anthropic.BetaSelfHostedWork {
		return Must(work.Poll(t.Context(), EnvironmentID, anthropic.BetaEnvironmentWorkPollParams{}))(t)
	}
	item := poll()
	Equal(t, "the item", fmt.Sprintf("%s %s %s", item.ID, item.Data.Type, item.Data.ID), id+" session sesn_1")
	Equal(t, "fields that the SDK does not know", len(item.JSON.ExtraFields), 0)
	Equal(t, "a second poll", poll(), nil)

	item = Must(work.Ack(t.Context(), id, anthropic.BetaEnvironmentWorkAckParams{EnvironmentID: EnvironmentID}))(t)
	Equal(t, "after ack", item.State, anthropic.BetaSelfHostedWorkStateStarting)
	item = Must(work.Stop(t.Context(), id, anthropic.BetaEnvironmentWorkStopParams{EnvironmentID: EnvironmentID}))(t)
	Equal(t, "after stop", item.State, anthropic.BetaSelfHostedWorkStateStopped)
}
