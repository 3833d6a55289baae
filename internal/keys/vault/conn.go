package vault

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/mayfly-ca/mayfly/internal/plumbing/fetch"
	"github.com/mayfly-ca/mayfly/internal/plumbing/sleep"
)

const (
	connectTimeout = 5 * time.Second
	maxReply       = 4 << 20
	retryPause     = 25 * time.Millisecond
	// indexMemory is how long requests ask a standby to have applied the last write. The time is limited, because a
	// Vault that was restored from a snapshot may never reach that write's index again.
	indexMemory = 10 * time.Second
)

// A conn sends requests to Vault. It does not use Vault's own client, because that client reads VAULT_ environment
// variables however it is configured.
type conn struct {
	address   string
	namespace string
	client    *http.Client

	mu        sync.Mutex
	token     string
	indexes   []string // the indexes of the last writes, which a standby must have applied before it answers
	indexedAt time.Time
}

func newConn(cfg Config) (*conn, error) {
	transport, err := fetch.Transport(cfg.CACert)
	if err != nil {
		return nil, fmt.Errorf("vault: %w", err)
	}
	// A connection attempt outlives the request that began it, so it needs limits of its own.
	transport.DialContext = (&net.Dialer{Timeout: connectTimeout}).DialContext
	transport.TLSHandshakeTimeout = connectTimeout
	client := &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return &conn{address: strings.TrimRight(cfg.Address, "/"), namespace: cfg.Namespace, client: client}, nil
}

// Token returns the token that all calls share.
func (c *conn) Token() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.token
}

// SetToken replaces the token that all calls share.
func (c *conn) SetToken(token string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.token = token
}

// send writes request to path, or reads path if request is nil. It decodes the answer into reply, unless reply is nil.
// While a standby answers that it is behind, send retries until ctx ends.
func (c *conn) send(ctx context.Context, token, path string, request, reply any) error {
	behind := func(err error) bool { return statusOf(err) == http.StatusPreconditionFailed }
	return retry(ctx, behind, func() error { return c.sendOnce(ctx, token, path, request, reply) })
}

// retry calls try until its error is not transient, or ctx ends.
func retry(ctx context.Context, transient func(error) bool, try func() error) error {
	err := try()
	for wait := retryPause; transient(err); wait = min(2*wait, 8*retryPause) {
		if !sleep.For(ctx, wait) {
			return err
		}
		next := try()
		if next != nil && ctx.Err() != nil {
			return err // Vault's last complete answer is more useful than a timeout.
		}
		err = next
	}
	return err
}

func (c *conn) sendOnce(ctx context.Context, token, path string, request, reply any) error {
	req, err := c.newRequest(ctx, token, path, request)
	if err != nil {
		return err
	}
	resp, err := c.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxReply))
	if err != nil {
		return err
	}
	if err := decodeReply(resp.StatusCode, body, reply); err != nil {
		return err
	}
	c.rememberIndex(resp.Header.Get(api.HeaderIndex))
	return nil
}

func (c *conn) newRequest(ctx context.Context, token, path string, request any) (*http.Request, error) {
	method, content := http.MethodGet, io.Reader(nil)
	if request != nil {
		body, err := json.Marshal(request)
		if err != nil {
			return nil, err
		}
		method, content = http.MethodPut, bytes.NewReader(body)
	}
	req, err := http.NewRequestWithContext(ctx, method, c.address+"/v1/"+path, content)
	if err != nil {
		return nil, err
	}
	req.Header.Set(api.RequestHeaderName, "true") // Vault Agent and Vault Proxy can require it.
	if token != "" {
		req.Header.Set(api.AuthHeaderName, token)
	}
	if c.namespace != "" {
		req.Header.Set(api.NamespaceHeaderName, c.namespace)
	}
	for _, index := range c.recentIndexes() {
		req.Header.Add(api.HeaderIndex, index)
	}
	return req, nil
}

func (c *conn) recentIndexes() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.indexedAt) > indexMemory {
		c.indexes = nil
	}
	return c.indexes
}

func (c *conn) rememberIndex(index string) {
	if index == "" {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.indexes = api.MergeReplicationStates(c.indexes, index)
	c.indexedAt = time.Now()
}
