// Package platform asks Anthropic's Managed Agents API about sessions, with an environment key. Start at [Client].
//
// It makes two kinds of call, and both only read. It never polls the work queue, because polling claims the work.
package platform

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/plumbing/fetch"
	"github.com/mayfly-ca/mayfly/internal/plumbing/sleep"
)

// DefaultURL is the address of Anthropic's API.
const DefaultURL = "https://api.anthropic.com"

const (
	// SweepRate limits the sweep, in which the engine checks whether live sessions have ended at the platform.
	// It is in calls a second, and is a quarter of the 1,200 a minute that an organisation may make.
	SweepRate = 5

	maxReply   = 4 << 20 // A session comes with its system prompt.
	minBackoff = time.Second
	maxBackoff = time.Minute
)

// A Client implements [engine.Platform] for one environment.
type Client struct {
	URL           string
	EnvironmentID string
	Key           func() string // returns the current environment key, or "" if there is none
	Transport     http.RoundTripper
	Sweeps        *rate.Limiter // shared by all environments, because the platform's limit covers them all

	mu      sync.Mutex
	retryAt time.Time     // the end of the platform's Retry-After; no call is made before it
	backoff time.Duration // the pause between the sweep's calls, which doubles while calls fail
}

// Session implements [engine.Platform].
func (c *Client) Session(ctx context.Context, id string) (engine.PlatformSession, error) {
	key := c.Key()
	reply, err := c.get(ctx, key, "sessions/"+url.PathEscape(id))
	if err != nil {
		return engine.PlatformSession{}, err
	}
	var s struct {
		Type, ID, Status string
		Environment      string `json:"environment_id"`
		Agent            struct{ ID string }
		Error            struct{ Type, Message string }
	}
	readable := json.Unmarshal(reply.Body, &s) == nil
	saysNotFound := s.Error.Type == "not_found_error" && strings.Contains(s.Error.Message, id)
	isTheSession := s.Type == "session" && s.ID == id && s.Status != "" && s.Agent.ID != ""
	switch {
	case readable && reply.Status == http.StatusNotFound && saysNotFound:
		// The key of another environment would get this answer for every session, so check the key before believing it.
		err := c.check(ctx, key)
		c.Sweeps.Reserve() // Count this second call against the sweep's rate.
		return engine.PlatformSession{Over: err == nil}, err
	case readable && reply.Status == http.StatusOK && isTheSession:
		c.resetBackoff()
		return engine.PlatformSession{
			Agent:   s.Agent.ID,
			Over:    s.Status == "terminated",
			Foreign: s.Environment != c.EnvironmentID,
		}, nil
	default:
		return engine.PlatformSession{}, c.replyError(reply)
	}
}

// Check fails unless the key works for the environment.
func (c *Client) Check(ctx context.Context) error { return c.check(ctx, c.Key()) }

func (c *Client) check(ctx context.Context, key string) error {
	reply, err := c.get(ctx, key, "environments/"+url.PathEscape(c.EnvironmentID)+"/work/stats")
	if err != nil {
		return err
	}
	var stats struct{ Type string }
	readable := json.Unmarshal(reply.Body, &stats) == nil
	if reply.Status != http.StatusOK || !readable || stats.Type != "work_queue_stats" {
		return c.replyError(reply)
	}
	c.resetBackoff()
	return nil
}

// Pace implements [engine.Platform].
func (c *Client) Pace(ctx context.Context) error {
	c.mu.Lock()
	wait := max(c.backoff, time.Until(c.retryAt))
	c.mu.Unlock()
	if !sleep.For(ctx, wait) {
		return ctx.Err()
	}
	return c.Sweeps.Wait(ctx)
}

func (c *Client) get(ctx context.Context, key, path string) (*fetch.Reply, error) {
	c.mu.Lock()
	wait := time.Until(c.retryAt)
	c.mu.Unlock()
	switch {
	case key == "":
		return nil, unavailable("the CA has no key for the platform", "`mayfly status` shows an operator why")
	case wait > 0:
		return nil, errLimited(wait)
	}
	reply, err := fetch.Get(ctx, c.Transport, c.URL+"/v1/"+path, http.Header{
		"Authorization": {"Bearer " + key}, "Accept": {"application/json"},
		"Anthropic-Version": {"2026-10-21"}, "Anthropic-Beta": {"managed-agents-2026-04-01"},
	}, maxReply)
	if err != nil {
		c.increaseBackoff()
		return nil, unavailable("the platform gave no answer",
			"try again; an operator must check that the CA can reach it").WithCause(err)
	}
	return reply, nil
}

// replyError backs off after an unusable reply, and returns the error for it. The error never quotes the reply's body,
// because a proxy may echo the key.
func (c *Client) replyError(reply *fetch.Reply) error {
	c.increaseBackoff()
	wait := retryAfter(reply.Header)
	overloaded := reply.Status >= http.StatusInternalServerError && wait > 0
	if reply.Status == http.StatusTooManyRequests || overloaded {
		wait = min(max(wait, minBackoff), maxBackoff)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.retryAt = time.Now().Add(wait)
		return errLimited(wait)
	}
	switch reply.Status {
	case http.StatusUnauthorized:
		return unavailable("the platform does not accept the environment's key",
			"an operator must store a new one, from the Console")
	case http.StatusForbidden:
		return unavailable("the platform does not let the environment's key see that",
			"check that the key, environment_id and the session are of one environment")
	default:
		message := fmt.Sprintf("the platform's answer, of status %d, is not one that the CA can use", reply.Status)
		return unavailable(message, "try again; if it stays so, "+
			"an operator must check url and environment_id in mayfly.yaml, and any proxy on the way")
	}
}

func (c *Client) resetBackoff() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.backoff = 0
}

func (c *Client) increaseBackoff() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.backoff = min(max(2*c.backoff, minBackoff), maxBackoff)
}

// retryAfter reads the header in both of its forms: a number of seconds, or a date.
func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if date, err := http.ParseTime(value); err == nil {
		return time.Until(date)
	}
	seconds, _ := strconv.ParseUint(value, 10, 16)
	return time.Duration(seconds) * time.Second
}

// errLimited passes the wait on, so that a control plane does not use up its tries before the wait is over.
func errLimited(wait time.Duration) error {
	return ca.Errorf(ca.PlatformUnavailable, "the platform is limiting the CA's rate").WithRetry(wait, "")
}

func unavailable(message, hint string) *ca.Error {
	return ca.Errorf(ca.PlatformUnavailable, "%s", message).WithHint("%s", hint)
}
