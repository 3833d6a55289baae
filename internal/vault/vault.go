// Package vault keeps root keys in Vault's Transit engine, and reads secrets
// from its KV engine.
//
// Vault is trusted to keep keys, not to answer well: replies are capped,
// redirects refused, and every signature verified before it is used.
package vault

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/mayfly-ca/mayfly/internal/fetch"
)

const (
	// callTimeout keeps an agent's wait under two seconds when Vault hangs.
	callTimeout = 1500 * time.Millisecond
	// slowTimeout is for calls that write to Vault's storage.
	slowTimeout = 10 * time.Second
	maxReply    = 4 << 20
)

// Config says where Vault is and how to log in.
type Config struct {
	Address   string
	Namespace string
	CACert    string // file of PEM roots, in place of the system's
	Mount     string // of the deployment's own Transit engine
	Auth      Auth
	// RefusalsFile remembers refused AppRole logins across restarts.
	RefusalsFile string
}

// A Client is a [ca.KeyHolder] that stays logged in while [Client.Run] runs.
type Client struct {
	cfg    Config
	api    *api.Client
	login  *login
	queues sync.Map // "name/version" of a key → *batch.Queue[*signing]
}

// Connect logs in.
func Connect(ctx context.Context, cfg Config) (*Client, error) {
	client, err := newAPI(cfg)
	if err != nil {
		return nil, err
	}
	anonymous, err := newAPI(cfg)
	if err != nil {
		return nil, err
	}
	c := &Client{cfg: cfg, api: client}
	c.login = &login{auth: cfg.Auth, api: client, anonymous: anonymous, refusals: loadRefusals(cfg.RefusalsFile)}
	return c, c.login.replace(ctx, "")
}

// Run keeps the login alive until ctx ends.
func (c *Client) Run(ctx context.Context) { c.login.run(ctx) }

// Warning implements [ca.KeyHolder].
func (c *Client) Warning() error { return c.login.warning() }

func (c *Client) String() string {
	return fmt.Sprintf("Vault at %s, mount %s", c.cfg.Address, c.cfg.Mount)
}

// newAPI makes a client from cfg alone: no VAULT_ variable can send it elsewhere
// or switch off its checks.
func newAPI(cfg Config) (*api.Client, error) {
	transport, err := fetch.Transport(cfg.CACert)
	if err != nil {
		return nil, fmt.Errorf("vault: %w", err)
	}
	client, err := api.NewClient(&api.Config{Address: cfg.Address, DisableRedirects: true, HttpClient: &http.Client{
		Transport:     capped{transport},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}})
	if err != nil {
		return nil, err
	}
	client.ClearToken()
	client.ClearNamespace()
	if cfg.Namespace != "" {
		client.SetNamespace(cfg.Namespace)
	}
	return client, nil
}

type capped struct{ http.RoundTripper }

func (c capped) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := c.RoundTripper.RoundTrip(r)
	if err == nil {
		resp.Body = http.MaxBytesReader(nil, resp.Body, maxReply)
	}
	return resp, err
}

// send reads path, or writes request to it, and decodes the reply if there is a place for it.
func send(ctx context.Context, client *api.Client, path string, request, reply any) error {
	var (
		resp *api.Response
		err  error
	)
	if request == nil {
		path, query, _ := strings.Cut(path, "?")
		values, _ := url.ParseQuery(query)
		resp, err = client.Logical().ReadRawWithDataWithContext(ctx, path, values)
	} else {
		var body []byte
		if body, err = json.Marshal(request); err != nil {
			return err
		}
		resp, err = client.Logical().WriteRawWithContext(ctx, path, body)
	}
	if resp != nil {
		defer resp.Body.Close()
	}
	switch {
	case err != nil:
		return err
	case resp.StatusCode >= http.StatusMultipleChoices:
		return &api.ResponseError{URL: path, StatusCode: resp.StatusCode}
	case reply == nil:
		return nil
	default:
		return json.NewDecoder(resp.Body).Decode(reply)
	}
}

// call is send with the deployment's token, replaced once if Vault turns it down.
func (c *Client) call(ctx context.Context, timeout time.Duration, path string, request, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	token := c.api.Token()
	err := send(ctx, c.api, path, request, reply)
	if statusOf(err) == http.StatusForbidden && c.login.suspect(err) {
		if err = c.login.replace(ctx, token); err == nil {
			err = send(ctx, c.api, path, request, reply)
		}
	}
	if err == nil {
		c.login.worked()
	}
	return explain(path, err)
}
