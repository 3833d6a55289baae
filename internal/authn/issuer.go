package authn

import (
	"cmp"
	"context"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/fetch"
	"github.com/mayfly-ca/mayfly/internal/textfile"
)

// The bounds on the cache of an issuer's keys.
const (
	maxAge       = 5 * time.Minute  // after which they are fetched again, so that a withdrawn key goes
	maxStale     = time.Hour        // for which they outlast an issuer that does not answer
	refetchEvery = 10 * time.Second // at most, however many unknown keys are shown
	maxDocument  = 256 << 10
	maxKeys      = 100
)

// IssuerConfig describes an OIDC issuer.
type IssuerConfig struct {
	Name, URL, Audience string
	MaxLifetime         time.Duration
	// Keys are found by discovery unless one of these is set.
	JWKSURL, JWKSFile string
	CACert            string
}

// An Issuer is an IssuerConfig with its keys.
type Issuer struct {
	IssuerConfig

	transport http.RoundTripper
	fetching  sync.Mutex // held to replace cache
	cache     atomic.Pointer[keyCache]
}

type keyCache struct {
	keys           []jose.JSONWebKey
	fetched, tried time.Time
	err            error // of the last try
}

// NewIssuer checks the files that cfg names, and fetches nothing yet.
func NewIssuer(ctx context.Context, cfg IssuerConfig) (*Issuer, error) {
	transport, err := fetch.Transport(cfg.CACert)
	if err != nil {
		return nil, fmt.Errorf("issuer %s: %w", cfg.Name, err)
	}
	i := &Issuer{IssuerConfig: cfg, transport: transport}
	i.cache.Store(&keyCache{})
	if cfg.JWKSFile != "" {
		if _, err := i.fetchKeys(ctx); err != nil {
			return nil, fmt.Errorf("issuer %s, jwks_file: %w", cfg.Name, err)
		}
	}
	return i, nil
}

// verify returns the payload if one of the issuer's keys signed it.
func (i *Issuer) verify(ctx context.Context, signed *jose.JSONWebSignature, now time.Time) ([]byte, error) {
	header := signed.Signatures[0].Protected
	cache := i.cacheFor(ctx, header, now)
	keys := cache.usable(header, now)
	if len(keys) == 0 && cache.err != nil {
		return nil, i.unavailable(cache.err) // Not Warning: another caller's fetch may have worked since.
	}
	for _, key := range keys {
		if payload, err := signed.Verify(key); err == nil {
			return payload, nil
		}
	}
	return nil, invalid("no key of the issuer signed the token", "get a new one; a key that is new to the issuer is known here within 10 seconds")
}

// cacheFor fetches the keys first if none fits the header, or if they are old.
func (i *Issuer) cacheFor(ctx context.Context, header jose.Header, now time.Time) *keyCache {
	cache := i.cache.Load()
	if len(cache.usable(header, now)) == 0 {
		i.fetching.Lock()
	} else if now.Sub(cache.fetched) < maxAge || !i.fetching.TryLock() { // One caller waits for an issuer that hangs, not all.
		return cache
	}
	defer i.fetching.Unlock()
	return i.refetch(ctx, now)
}

func (c *keyCache) usable(header jose.Header, now time.Time) []jose.JSONWebKey {
	return slices.DeleteFunc(slices.Clone(c.keys), func(k jose.JSONWebKey) bool {
		return now.Sub(c.fetched) > maxStale || header.KeyID != "" && k.KeyID != header.KeyID || k.Algorithm != "" && k.Algorithm != header.Algorithm
	})
}

// refetch needs i.fetching held. A failure keeps the last good keys.
func (i *Issuer) refetch(ctx context.Context, now time.Time) *keyCache {
	cache := *i.cache.Load()
	if now.Sub(cache.tried) >= refetchEvery {
		var keys []jose.JSONWebKey
		if keys, cache.err = i.fetchKeys(context.WithoutCancel(ctx)); cache.err == nil {
			cache.keys, cache.fetched = keys, now
		}
		cache.tried = now
		i.cache.Store(&cache)
	}
	return &cache
}

// Examine fetches the keys, unless that was just done.
func (i *Issuer) Examine(ctx context.Context) {
	i.fetching.Lock()
	defer i.fetching.Unlock()
	i.refetch(ctx, time.Now())
}

// Warning returns why the keys could not be fetched last time, or nil.
func (i *Issuer) Warning() error {
	if err := i.cache.Load().err; err != nil {
		return i.unavailable(err)
	}
	return nil
}

func (i *Issuer) unavailable(cause error) error {
	return ca.Errorf(ca.IssuerUnavailable, "the CA cannot get the keys of issuer %s", i.Name).
		WithHint("try again; an operator must check that issuer, and its entry in mayfly.yaml").WithCause(cause)
}

func (i *Issuer) fetchKeys(ctx context.Context) (keys []jose.JSONWebKey, err error) {
	var document []byte
	if i.JWKSFile != "" {
		document, err = textfile.ReadFile(i.JWKSFile, maxDocument)
	} else if address, failure := i.discover(ctx); failure != nil {
		err = failure
	} else {
		document, err = i.get(ctx, address)
	}
	if err != nil {
		return nil, err
	}
	var set struct{ Keys []json.RawMessage }
	if json.Unmarshal(document, &set) != nil || set.Keys == nil || len(set.Keys) > maxKeys {
		return nil, fmt.Errorf("what it gave is not a JWKS of at most %d keys", maxKeys)
	}
	// A key of an unknown type does not spoil the others, and an empty set withdraws them all.
	for _, text := range set.Keys {
		var k jose.JSONWebKey
		if k.UnmarshalJSON(text) != nil || !k.IsPublic() || cmp.Or(k.Use, "sig") != "sig" {
			continue
		}
		if r, ok := k.Key.(*rsa.PublicKey); !ok || r.N.BitLen() >= 2048 {
			keys = append(keys, k)
		}
	}
	return keys, nil
}

// discover returns the address of the JWKS.
func (i *Issuer) discover(ctx context.Context) (string, error) {
	if i.JWKSURL != "" {
		return i.JWKSURL, nil
	}
	document, err := i.get(ctx, strings.TrimSuffix(i.URL, "/")+"/.well-known/openid-configuration")
	if err != nil {
		return "", err
	}
	var found struct {
		Issuer string
		JWKS   string `json:"jwks_uri"`
	}
	switch {
	case json.Unmarshal(document, &found) != nil || found.Issuer != i.URL:
		return "", fmt.Errorf("its discovery document is that of the issuer %.200q", found.Issuer)
	case !fetch.Secure(found.JWKS) || !strings.HasPrefix(found.JWKS, "https:") && strings.HasPrefix(i.URL, "https:"):
		return "", errors.New("its discovery document has no jwks_uri on HTTPS")
	default:
		return found.JWKS, nil
	}
}

func (i *Issuer) get(ctx context.Context, address string) ([]byte, error) {
	reply, err := fetch.Get(ctx, i.transport, address, http.Header{"Accept": {"application/json, application/jwk-set+json"}}, maxDocument)
	if err != nil {
		return nil, fmt.Errorf("%.200s: %w", address, err)
	} else if reply.Status != http.StatusOK {
		return nil, fmt.Errorf("%.200s answered with status %d", address, reply.Status)
	}
	return reply.Body, nil
}
