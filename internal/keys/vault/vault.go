// Package vault keeps root keys in Vault's Transit engine, and reads secrets from its KV engine.
//
// Vault is trusted to keep the keys, but its replies are not trusted. Their size is limited, redirects are refused, and
// every signature is verified before it is used.
//
// Start at [Connect] and [Client.Sign]. Every call goes through [Client.call]. The file login.go keeps the token alive,
// conn.go sends the requests, and errors.go turns failures into messages.
package vault

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/mayfly-ca/mayfly/internal/plumbing/batch"
	"github.com/mayfly-ca/mayfly/internal/plumbing/syncmap"
)

const (
	// callTimeout keeps an agent's wait under two seconds when Vault hangs.
	callTimeout = 1500 * time.Millisecond
	// slowTimeout is for calls that write to Vault's storage.
	slowTimeout = 10 * time.Second
	// standbyLag is how long a request is retried if Vault denies a new token. A standby may not know the token yet,
	// and not every standby that serves reads reports that it is behind.
	standbyLag = 500 * time.Millisecond
)

// Config says where Vault is and how to log in.
type Config struct {
	Address   string
	Namespace string
	CACert    string // a file of PEM roots to trust in place of the system's
	Mount     string // where the deployment's own Transit engine is mounted
	Auth      Auth
	// RefusalsFile remembers refused AppRole logins across restarts.
	RefusalsFile string
}

// A Client is a [keys.Holder] and a [keys.WitnessStore]. It stays logged in while [Client.Run] runs.
type Client struct {
	cfg    Config
	conn   *conn
	login  *login
	queues syncmap.Map[string, *batch.Queue[*signRequest]] // by a key's "name/version"
}

// Connect logs in.
func Connect(ctx context.Context, cfg Config) (*Client, error) {
	conn, err := newConn(cfg)
	if err != nil {
		return nil, err
	}
	c := &Client{cfg: cfg, conn: conn}
	c.login = &login{auth: cfg.Auth, conn: conn, lockout: loadLockoutTracker(cfg.RefusalsFile)}
	return c, c.login.replace(ctx, "")
}

// Run keeps the login alive until ctx ends.
func (c *Client) Run(ctx context.Context) { c.login.run(ctx) }

// Warning implements [keys.Holder].
func (c *Client) Warning() error { return c.login.warning() }

func (c *Client) String() string {
	return fmt.Sprintf("Vault at %s, mount %s", c.cfg.Address, c.cfg.Mount)
}

// call sends a request with the deployment's token. If Vault refuses the token, call gets a new token and tries once
// more.
func (c *Client) call(ctx context.Context, timeout time.Duration, path string, request, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	token := c.conn.Token()
	send := func() error { return c.conn.send(ctx, token, path, request, reply) }
	tooNew := func(err error) bool { return statusOf(err) == http.StatusForbidden && c.login.justLoggedIn() }
	err := retry(ctx, tooNew, send)
	if statusOf(err) == http.StatusForbidden && c.login.mayBeTokenFault(err) {
		if err = c.login.replace(ctx, token); err == nil {
			token = c.conn.Token()
			err = retry(ctx, tooNew, send)
		}
	}
	if err == nil {
		c.login.noteTokenWorks()
	}
	return explain(path, err)
}
