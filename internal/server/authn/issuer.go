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
	"github.com/mayfly-ca/mayfly/internal/plumbing/fetch"
	"github.com/mayfly-ca/mayfly/internal/plumbing/textfile"
)

// The bounds on the cache of an issuer's keys.
const (
	maxAge       = 5 * time.Minute  // keys are fetched again after this long, so that a withdrawn key stops working
	maxStale     = time.Hour        // how long cached keys stay in use while the issuer does not answer
	refetchEvery = 10 * time.Second // the least time between fetches, however many tokens name unknown keys
	maxDocument  = 256 << 10
	maxKeys      = 100
	maxKeysNamed = 3 // how many keys the error for a JWKS with no usable key describes
)

// IssuerConfig describes an OIDC issuer.
type IssuerConfig struct {
	Name, URL, Audience string
	MaxLifetime         time.Duration
	// Keys are found by discovery unless one of these is set.
	JWKSURL, JWKSFile string
	CACert            string
	// TrustEmail says that the issuer verifies every address, although its tokens have no email_verified.
	TrustEmail bool
}

// An Issuer is an IssuerConfig with its keys.
type Issuer struct {
	IssuerConfig

	transport http.RoundTripper
	fetching  sync.Mutex // held to replace cache
	cache     atomic.Pointer[keyCache]
}

// A keySet is what one JWKS held.
type keySet struct {
	keys     []jose.JSONWebKey // the usable keys
	unusable error             // set if there is no usable key, and says why
}

type keyCache struct {
	keySet

	fetched time.Time // the last fetch that succeeded
	tried   time.Time // the last fetch, whatever its result
	err     error     // the result of the last fetch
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
		// Do not use Warning here. It would return nil if another caller's fetch has succeeded in the meantime.
		return nil, i.unavailable(cache.err)
	}
	if cache.unusable != nil {
		return nil, cache.unusable
	}
	for _, key := range keys {
		if payload, err := signed.Verify(key); err == nil {
			return payload, nil
		}
	}
	return nil, invalid("no key of the issuer signed the token",
		"get a new one; a key that is new to the issuer is known here within 10 seconds")
}

// cacheFor fetches the keys first if none fits the header, or if they are old.
func (i *Issuer) cacheFor(ctx context.Context, header jose.Header, now time.Time) *keyCache {
	cache := i.cache.Load()
	switch {
	case len(cache.usable(header, now)) == 0:
		i.fetching.Lock()
	case now.Sub(cache.fetched) < maxAge:
		return cache
	case !i.fetching.TryLock():
		return cache // Another caller is fetching. If the issuer hangs, only that caller waits.
	}
	defer i.fetching.Unlock()
	return i.refetch(ctx, now)
}

// usable returns the keys that may have signed a token with this header.
func (c *keyCache) usable(header jose.Header, now time.Time) []jose.JSONWebKey {
	if now.Sub(c.fetched) > maxStale {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(c.keys), func(k jose.JSONWebKey) bool {
		otherID := header.KeyID != "" && k.KeyID != header.KeyID
		otherAlgorithm := k.Algorithm != "" && k.Algorithm != header.Algorithm
		return otherID || otherAlgorithm
	})
}

// refetch fetches the keys, unless that was tried recently. A failure keeps the last good keys.
// The caller holds i.fetching.
func (i *Issuer) refetch(ctx context.Context, now time.Time) *keyCache {
	cache := *i.cache.Load()
	if now.Sub(cache.tried) >= refetchEvery {
		var set keySet
		if set, cache.err = i.fetchKeys(context.WithoutCancel(ctx)); cache.err == nil {
			cache.keySet = set
			cache.fetched = now
		}
		cache.tried = now
		i.cache.Store(&cache)
	}
	return &cache
}

// CheckHealth fetches the keys, unless that was just done.
func (i *Issuer) CheckHealth(ctx context.Context) {
	i.fetching.Lock()
	defer i.fetching.Unlock()
	i.refetch(ctx, time.Now())
}

// Warning returns why the keys could not be fetched last time, or why none of them is usable, or nil.
func (i *Issuer) Warning() error {
	cache := i.cache.Load()
	if cache.err != nil {
		return i.unavailable(cache.err)
	}
	return cache.unusable
}

func (i *Issuer) unavailable(cause error) error {
	return ca.Errorf(ca.IssuerUnavailable, "the CA cannot get the keys of issuer %s", i.Name).
		WithHint("try again; an operator must check that issuer, and its entry in mayfly.yaml").WithCause(cause)
}

// readJWKS returns the issuer's JWKS, from its file or over the network.
func (i *Issuer) readJWKS(ctx context.Context) ([]byte, error) {
	if i.JWKSFile != "" {
		return textfile.ReadFile(i.JWKSFile, maxDocument)
	}
	address, err := i.discover(ctx)
	if err != nil {
		return nil, err
	}
	return i.get(ctx, address)
}

func (i *Issuer) fetchKeys(ctx context.Context) (keySet, error) {
	document, err := i.readJWKS(ctx)
	if err != nil {
		return keySet{}, err
	}
	var set struct{ Keys []json.RawMessage }
	if json.Unmarshal(document, &set) != nil || set.Keys == nil || len(set.Keys) > maxKeys {
		return keySet{}, fmt.Errorf("the document is not a JWKS of at most %d keys", maxKeys)
	}
	return i.parseKeys(set.Keys), nil
}

// parseKeys skips the keys that cannot be used. A set with no usable key still withdraws the earlier keys.
func (i *Issuer) parseKeys(entries []json.RawMessage) keySet {
	var set keySet
	var skipped []string
	for n, entry := range entries {
		key, err := parseKey(entry)
		if err == nil {
			set.keys = append(set.keys, key)
		} else if len(skipped) < maxKeysNamed {
			skipped = append(skipped, fmt.Sprintf("key %d %v", n+1, err))
		}
	}
	if len(set.keys) == 0 {
		why := cmp.Or(strings.Join(skipped, ", "), "it is empty")
		set.unusable = ca.Errorf(ca.IssuerUnavailable, "issuer %s has no usable key in its JWKS: %s", i.Name, why).
			WithHint("an operator must check `jwks_url` or `jwks_file` in mayfly.yaml, and that the issuer " +
				"signs with ECDSA, Ed25519 or RSA of at least 2048 bits")
	}
	return set
}

func parseKey(entry json.RawMessage) (key jose.JSONWebKey, _ error) {
	if key.UnmarshalJSON(entry) != nil {
		return key, errors.New("is malformed or of an unknown type")
	}
	rsaKey, isRSA := key.Key.(*rsa.PublicKey)
	switch {
	case !key.IsPublic():
		return key, errors.New("is not a public key")
	case key.Use != "" && key.Use != "sig":
		return key, errors.New("is not for signatures")
	case key.Algorithm != "" && !slices.Contains(algorithms, jose.SignatureAlgorithm(key.Algorithm)):
		return key, fmt.Errorf("is for the algorithm %.20q", key.Algorithm)
	case isRSA && rsaKey.N.BitLen() < 2048:
		return key, fmt.Errorf("is RSA of %d bits", rsaKey.N.BitLen())
	default:
		return key, nil
	}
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
	if json.Unmarshal(document, &found) != nil || found.Issuer != i.URL {
		return "", fmt.Errorf("its discovery document is that of the issuer %.200q", found.Issuer)
	}
	downgraded := strings.HasPrefix(i.URL, "https:") && !strings.HasPrefix(found.JWKS, "https:")
	if !fetch.Secure(found.JWKS) || downgraded {
		return "", errors.New("its discovery document has no jwks_uri on HTTPS")
	}
	return found.JWKS, nil
}

func (i *Issuer) get(ctx context.Context, address string) ([]byte, error) {
	header := http.Header{"Accept": {"application/json, application/jwk-set+json"}}
	reply, err := fetch.Get(ctx, i.transport, address, header, maxDocument)
	if err != nil {
		return nil, fmt.Errorf("%.200s: %w", address, err)
	}
	if reply.Status != http.StatusOK {
		return nil, fmt.Errorf("%.200s answered with status %d", address, reply.Status)
	}
	return reply.Body, nil
}
