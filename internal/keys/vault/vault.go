// Package vault keeps root keys in Vault's Transit engine, and reads secrets
// from its KV engine.
//
// Vault is trusted to keep keys, not to answer well: replies are capped,
// redirects refused, and every signature verified before it is used.
package vault

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"
)

const (
	// callTimeout keeps an agent's wait under two seconds when Vault hangs.
	callTimeout = 1500 * time.Millisecond
	// slowTimeout is for calls that write to Vault's storage.
	slowTimeout = 10 * time.Second
	// standbyLag is how long a new token that is denied is tried again. Not every
	// standby that serves reads says when it is behind.
	standbyLag = 500 * time.Millisecond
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

// A Client is a [ca.Holder] that stays logged in while [Client.SessionDetail] runs.
type Client struct {
	cfg    Config
	conn   *conn
	login  *login
	queues sync.Map // "name/version" of a key → *batch.Queue[*signing]
}

// Connect logs in.
func Connect(ctx context.Context, cfg Config) (*Client, error) {
	conn, err := newConn(cfg)
	if err != nil {
		return nil, err
	}
	c := &Client{cfg: cfg, conn: conn}
	c.login = &login{auth: cfg.Auth, conn: conn, refusals: loadRefusals(cfg.RefusalsFile)}
	return c, c.login.replace(ctx, "")
}

// Run keeps the login alive until ctx ends.
func (c *Client) Run(ctx context.Context) { c.login.run(ctx) }

// Warning implements [ca.Holder].
func (c *Client) Warning() error { return c.login.warning() }

func (c *Client) String() string {
	return fmt.Sprintf("Vault at %s, mount %s", c.cfg.Address, c.cfg.Mount)
}

// call sends a request with the deployment's token, replaced once if Vault turns it down.
func (c *Client) call(ctx context.Context, timeout time.Duration, path string, request, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	token := c.conn.Token()
	send := func() error { return c.conn.send(ctx, token, path, request, reply) }
	tooNew := func(err error) bool { return statusOf(err) == http.StatusForbidden && c.login.justLoggedIn() }
	err := retry(ctx, tooNew, send)
	if statusOf(err) == http.StatusForbidden && c.login.suspect(err) {
		if err = c.login.replace(ctx, token); err == nil {
			token = c.conn.Token()
			err = retry(ctx, tooNew, send)
		}
	}
	if err == nil {
		c.login.worked()
	}
	return explain(path, err)
}
