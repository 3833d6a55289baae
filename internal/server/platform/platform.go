// Package platform asks Anthropic's Managed Agents API about sessions, with an
// environment's key. It makes two calls, and both only read. It never polls for
// work, which would claim it.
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
)

// DefaultURL is the platform's.
const DefaultURL = "https://api.anthropic.com"

const (
	// SweepRate is in calls a second: a quarter of the 1,200 a minute that an organisation may make.
	SweepRate = 5

	maxReply = 4 << 20 // A session comes with its system prompt.
	minPause = time.Second
	maxPause = time.Minute
)

// A Client is a [ca.Platform].
type Client struct {
	URL           string
	EnvironmentID string
	Key           func() string // the current one, or "" if there is none
	Transport     http.RoundTripper
	Sweeps        *rate.Limiter // shared by all environments, as the platform's limit is

	mu      sync.Mutex
	limited time.Time     // no call is made before, since the platform said so
	pause   time.Duration // between the sweep's calls; it doubles while they fail
}

// Session implements [ca.Platform].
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
	switch {
	case readable && reply.Status == http.StatusNotFound && s.Error.Type == "not_found_error" && strings.Contains(s.Error.Message, id):
		// To the key of another environment, every session would look like this.
		err := c.check(ctx, key)
		c.Sweeps.Reserve() // The sweep makes up for this second call.
		return engine.PlatformSession{Over: err == nil}, err
	case readable && reply.Status == http.StatusOK && s.Type == "session" && s.ID == id && s.Status != "" && s.Agent.ID != "":
		c.note(true)
		return engine.PlatformSession{Agent: s.Agent.ID, Over: s.Status == "terminated", Foreign: s.Environment != c.EnvironmentID}, nil
	default:
		return engine.PlatformSession{}, c.explain(reply)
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
	if reply.Status != http.StatusOK || json.Unmarshal(reply.Body, &stats) != nil || stats.Type != "work_queue_stats" {
		return c.explain(reply)
	}
	c.note(true)
	return nil
}

// Pace implements [ca.Platform].
func (c *Client) Pace(ctx context.Context) error {
	c.mu.Lock()
	wait := max(c.pause, time.Until(c.limited))
	c.mu.Unlock()
	select {
	case <-time.After(wait):
		return c.Sweeps.Wait(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Client) get(ctx context.Context, key, path string) (*fetch.Reply, error) {
	c.mu.Lock()
	wait := time.Until(c.limited)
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
		c.note(false)
		return nil, unavailable("the platform gave no answer", "try again; an operator must check that the CA can reach it").WithCause(err)
	}
	return reply, nil
}

// explain words a reply that answers nothing. The body stays out of it: a proxy may echo the key.
func (c *Client) explain(reply *fetch.Reply) error {
	c.note(false)
	wait := retryAfter(reply.Header)
	if reply.Status == http.StatusTooManyRequests || reply.Status >= http.StatusInternalServerError && wait > 0 {
		wait = min(max(wait, minPause), maxPause)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.limited = time.Now().Add(wait)
		return errLimited(wait)
	}
	switch reply.Status {
	case http.StatusUnauthorized:
		return unavailable("the platform does not accept the environment's key", "an operator must store a new one, from the Console")
	case http.StatusForbidden:
		return unavailable("the platform does not let the environment's key see that", "check that the key, environment_id and the session are of one environment")
	default:
		return unavailable(fmt.Sprintf("the platform's answer, of status %d, is not one that the CA can use", reply.Status),
			"try again; if it stays so, an operator must check url and environment_id in mayfly.yaml, and any proxy on the way")
	}
}

func (c *Client) note(worked bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if worked {
		c.pause = 0
	} else {
		c.pause = min(max(2*c.pause, minPause), maxPause)
	}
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
