package vault_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/keys/vault"
	"github.com/mayfly-ca/mayfly/internal/secret"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// A bed is a real Vault with the shipped policy, behind a proxy that counts
// requests and can tamper with replies.
type bed struct {
	*Vault

	dir    string
	config vault.Config
	tamper atomic.Pointer[func(*http.Response, []byte) []byte]

	mu       sync.Mutex
	requests []*http.Request
}

func newBed(t *testing.T, role map[string]any) *bed {
	t.Helper()
	t.Parallel()
	b := &bed{Vault: StartVault(t, false), dir: Dir(t)}
	b.Prepare(t, "mayfly", vault.Policy("mayfly", "secret"))
	b.AppRole(t, "mayfly", b.dir, role)
	target := Must(url.Parse(b.Address))(t)
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Header.Del("X-Vault-Namespace") // Only the paid edition has them.
			b.mu.Lock()
			defer b.mu.Unlock()
			b.requests = append(b.requests, r.In)
		},
		ModifyResponse: func(r *http.Response) error {
			tamper := b.tamper.Load()
			if tamper == nil {
				return nil
			}
			body, err := io.ReadAll(r.Body)
			r.Header.Del("Content-Length")
			r.Body = io.NopCloser(bytes.NewReader((*tamper)(r, body)))
			return err
		},
	})
	t.Cleanup(proxy.Close)
	b.config = appRoleConfig(proxy.URL, b.dir)
	return b
}

// appRoleConfig logs in with the ids that [Vault.AppRole] wrote to dir.
func appRoleConfig(address, dir string) vault.Config {
	refusals := filepath.Join(dir, "refusals")
	return vault.Config{Address: address, Mount: "mayfly", RefusalsFile: refusals, Auth: vault.Auth{
		Method: vault.AppRole, Mount: "mayfly-approle",
		Role:   secret.Source{File: filepath.Join(dir, "vault-role-id")},
		Secret: secret.Source{File: filepath.Join(dir, "vault-secret-id")},
	}}
}

func (b *bed) count(path string) (n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, r := range b.requests {
		if strings.Contains(r.URL.Path, path) {
			n++
		}
	}
	return n
}

// connect returns a running client, and a way to sign with a new key.
func (b *bed) connect(t *testing.T) (*vault.Client, func() error) {
	t.Helper()
	c := Must(vault.Connect(t.Context(), b.config))(t)
	go c.Run(t.Context())
	key := Must(c.Create(t.Context(), "key", pki.Ed25519))(t)
	return c, func() error {
		_, err := c.Sign(t.Context(), key, []byte("message"))
		return err
	}
}

func (b *bed) useToken(t *testing.T, settings map[string]any) {
	t.Helper()
	file := Write(t, b.dir, "token", "\ufeff"+b.Token(t, "mayfly", settings)+"\r\n")
	b.config.Auth = vault.Auth{Method: vault.Token, Secret: secret.Source{File: file}}
}

func keepSigning(t *testing.T, sign func() error, period time.Duration) {
	t.Helper()
	for began := time.Now(); time.Since(began) < period; time.Sleep(20 * time.Millisecond) {
		Check(t, sign())
	}
}

func TestThePolicyAllowsNoMore(t *testing.T) {
	b := newBed(t, nil)
	b.connect(t)
	b.PutKV(t, "other/app", map[string]any{"secret": "x"})
	limited := Must(b.Root.Clone())(t)
	limited.SetToken(b.Token(t, "mayfly", nil))
	for path, data := range map[string]map[string]any{
		"mayfly/keys/key/config": {"exportable": true},
		"mayfly/keys/key/rotate": nil,
		"mayfly/keys/key/trim":   nil,
		"mayfly/keys/new":        {"type": "ed25519", "exportable": true},
		"mayfly/keys/rsa":        {"type": "rsa-2048"},
		"mayfly/sign/key":        {"input": "aGk="},
		"secret/data/mayfly/x":   {"data": map[string]any{}},
		"auth/token/create":      nil,
	} {
		_, err := limited.Logical().Write(path, data)
		Fails(t, err, "permission denied")
	}
	for _, path := range []string{"mayfly/export/signing-key/key", "mayfly/backup/key", "secret/data/other/app"} {
		_, err := limited.Logical().Read(path)
		Fails(t, err, "permission denied")
	}
	_, err := limited.Logical().Delete("mayfly/keys/key")
	Fails(t, err, "permission denied")
}

func verifies(key pki.Key, message, signature []byte) bool {
	if public, ok := key.Public.(*ecdsa.PublicKey); ok {
		return ecdsa.VerifyASN1(public, message, signature)
	}
	return ed25519.Verify(key.Public.(ed25519.PublicKey), message, signature)
}

func TestSigningStaysOnThePinnedVersionAndSharesRequests(t *testing.T) {
	b := newBed(t, nil)
	c, _ := b.connect(t)
	for _, alg := range []pki.Algorithm{pki.P256, pki.Ed25519} {
		key := Must(c.Create(t.Context(), string(alg), alg))(t)
		b.Write(t, "mayfly/keys/"+key.Name+"/rotate", nil)
		Check(t, c.Check(t.Context(), key))

		// A slow reply lets the other requests gather into a batch.
		b.tamper.Store(new(func(_ *http.Response, body []byte) []byte {
			time.Sleep(50 * time.Millisecond)
			return body
		}))
		var wg sync.WaitGroup
		for i := range 64 {
			wg.Go(func() {
				digest := sha256.Sum256(fmt.Append(nil, i))
				signature, err := c.Sign(t.Context(), key, digest[:])
				if !verifies(key, digest[:], signature) {
					t.Errorf("%s, message %d: a bad signature (%v)", alg, i, err)
				}
			})
		}
		wg.Wait()
		if n := b.count("/sign/" + key.Name); n > 16 {
			t.Errorf("%d requests for 64 signatures", n)
		}

		b.Write(t, "mayfly/keys/"+key.Name+"/config", map[string]any{"min_encryption_version": 2})
		_, err := c.Sign(t.Context(), key, make([]byte, 32))
		FailsWith(t, err, ca.KeysUnavailable)
	}
}

func TestAKeyThatCanLeaveVaultOrIsAnotherIsRefused(t *testing.T) {
	b := newBed(t, nil)
	c, _ := b.connect(t)
	for _, setting := range []string{"exportable", "allow_plaintext_backup"} {
		b.Write(t, "mayfly/keys/planted-"+setting, map[string]any{"type": "ed25519", setting: true})
		_, err := c.Create(t.Context(), "planted-"+setting, pki.Ed25519)
		FailsWith(t, err, ca.RootUnsafe, "exportable")

		key := Must(c.Create(t.Context(), setting, pki.P256))(t)
		b.Write(t, "mayfly/keys/"+setting+"/config", map[string]any{setting: true})
		FailsWith(t, c.Check(t.Context(), key), ca.RootUnsafe)
	}
	_, err := c.Create(t.Context(), "key", pki.P256) // It exists as Ed25519.
	FailsWith(t, err, ca.KeysUnavailable, "does not match")

	other := Must(c.Create(t.Context(), "other", pki.Ed25519))(t)
	other.Name = "key"
	FailsWith(t, c.Check(t.Context(), other), ca.KeysUnavailable, "does not match")
	_, err = c.Sign(t.Context(), other, []byte("message"))
	FailsWith(t, err, ca.KeysUnavailable, "does not match")
}

func TestABadReplyIsAnError(t *testing.T) {
	b := newBed(t, nil)
	_, sign := b.connect(t)
	replace := func(pattern, with string) func(*http.Response, []byte) []byte {
		return func(_ *http.Response, body []byte) []byte {
			return regexp.MustCompile(pattern).ReplaceAll(body, []byte(with))
		}
	}
	for name, tamper := range map[string]func(*http.Response, []byte) []byte{
		"another signature": replace(`vault:v1:.{8}`, "vault:v1:AAAAAAAA"),
		"another version":   replace(`vault:v1:`, "vault:v2:"),
		"a failed item":     replace(`"signature":"[^"]*"`, `"error":"no"`),
		"no items":          replace(`batch_results`, "other"),
		"not JSON":          replace(`.*`, "<html>"),
		"an endless reply": func(_ *http.Response, body []byte) []byte {
			return append(bytes.Repeat([]byte(" "), 5<<20), body...)
		},
		"a redirect": func(r *http.Response, body []byte) []byte {
			r.StatusCode = http.StatusTemporaryRedirect
			r.Header.Set("Location", b.config.Address+"/elsewhere")
			return body
		},
	} {
		b.tamper.Store(&tamper)
		Equal(t, name, ca.ReasonOf(sign()), ca.KeysUnavailable)
	}
	Equal(t, "redirects followed", b.count("/elsewhere"), 0)
	b.tamper.Store(nil)
	Check(t, sign())
}

func TestItLogsInAgainBeforeTheMaximumTTL(t *testing.T) {
	b := newBed(t, map[string]any{"token_ttl": "4s", "token_max_ttl": "7s"})
	var denied atomic.Int64
	b.tamper.Store(new(func(r *http.Response, body []byte) []byte {
		if r.StatusCode == http.StatusForbidden {
			denied.Add(1)
		}
		return body
	}))
	b.config.Namespace = "team/a"
	c, sign := b.connect(t)
	keepSigning(t, sign, 15*time.Second)
	Check(t, c.Warning())
	Equal(t, "requests with a dead token", denied.Load(), 0)
	logins, renewals := b.count("/login"), b.count("/renew-self")
	if logins < 3 || logins > 8 || renewals < 3 || renewals > 10 {
		t.Errorf("%d logins and %d renewals", logins, renewals)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, r := range b.requests {
		Equal(t, "namespace of "+r.URL.Path, r.Header.Get("X-Vault-Namespace"), "team/a")
	}
}

func TestARevokedTokenCostsOneLogin(t *testing.T) {
	b := newBed(t, nil)
	c, _ := b.connect(t)
	b.Write(t, "sys/leases/revoke-prefix/auth/mayfly-approle", map[string]any{"sync": true})
	var wg sync.WaitGroup
	for i := range 20 {
		wg.Go(func() {
			if _, err := c.Create(t.Context(), fmt.Sprint("key-", i), pki.Ed25519); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	for range 20 { // A denial by Vault's policy costs no login.
		_, err := c.Read(t.Context(), vault.KV{Mount: "secret", Path: "not/ours"}, 0)
		Fails(t, err, "Vault denied", "vault-policy.hcl")
	}
	Equal(t, "logins", b.count("/login"), 2)
}

func TestABadSecretIDIsNotHammered(t *testing.T) {
	b := newBed(t, map[string]any{"token_ttl": "2s", "token_max_ttl": "2s"})
	c, sign := b.connect(t)
	good := Read(t, b.dir, "vault-secret-id")
	Write(t, b.dir, "vault-secret-id", "bad")
	for began := time.Now(); time.Since(began) < 5*time.Second; time.Sleep(10 * time.Millisecond) {
		_ = sign()
	}
	Fails(t, sign(), "Vault refused the CA's approle login")
	Fails(t, c.Warning(), "Vault refused the CA's approle login")
	Equal(t, "logins", b.count("/login"), 2)

	Write(t, b.dir, "vault-secret-id", good)
	Check(t, sign())
	Check(t, c.Warning())

	// Many different secret ids do not reach the fifth failure either.
	before := b.count("/login")
	b.config.RefusalsFile += "-2"
	for i := range 8 {
		b.config.Auth.Secret = secret.Source{Text: fmt.Sprint("bad-", i)}
		b.config.Auth.Role = secret.Source{Text: "another-role"}
		_, err := vault.Connect(t.Context(), b.config)
		Fails(t, err, "Vault refused")
	}
	if n := b.count("/login") - before; n < 4 || n > 5 { // The running client may have logged in once more.
		t.Errorf("%d logins", n)
	}
}

func TestAPeriodicTokenIsRenewedForEver(t *testing.T) {
	b := newBed(t, nil)
	b.useToken(t, map[string]any{"period": "3s"})
	c, sign := b.connect(t)
	keepSigning(t, sign, 8*time.Second)
	Check(t, c.Warning())
}

func TestATokenFileIsReadAgain(t *testing.T) {
	b := newBed(t, nil)
	b.useToken(t, map[string]any{"ttl": "3s", "explicit_max_ttl": "3s"})
	c, sign := b.connect(t)
	Eventually(t, "the token to run out", func() error {
		if sign() == nil {
			return errors.New("it still works")
		}
		return nil
	})
	Fails(t, c.Warning(), "token has expired", "give it a new one")
	lookups := b.count("/lookup-self")
	b.useToken(t, map[string]any{"renewable": false})
	Check(t, sign())
	Eventually(t, "the CA to look up the new token's expiry", func() error {
		if b.count("/lookup-self") == lookups {
			return errors.New("it has not asked Vault yet")
		}
		return nil
	})
	keepSigning(t, sign, 500*time.Millisecond)
	Check(t, c.Warning())
}

func TestADeniedRenewalBacksOffAndIsReported(t *testing.T) {
	b := newBed(t, map[string]any{"token_ttl": "4s"})
	withoutRenewal := strings.Replace(vault.Policy("mayfly", "secret"), "renew-self", "nothing", 1)
	Check(t, b.Root.Sys().PutPolicy("mayfly", withoutRenewal))
	c, sign := b.connect(t)
	keepSigning(t, sign, 7*time.Second)
	Fails(t, c.Warning(), "does not let the CA renew")
	if n := b.count("/renew-self"); n > 4 {
		t.Errorf("%d renewals", n)
	}
}

func TestALeaseOfZeroNeverExpires(t *testing.T) {
	b := newBed(t, nil)
	b.tamper.Store(new(func(_ *http.Response, body []byte) []byte {
		return regexp.MustCompile(`"lease_duration":\d+`).ReplaceAll(body, []byte(`"lease_duration":0`))
	}))
	_, sign := b.connect(t)
	keepSigning(t, sign, time.Second)
	Equal(t, "logins and renewals", b.count("/auth/"), 1)
}

func TestVaultsCertificateIsCheckedWhateverTheEnvironmentSays(t *testing.T) {
	v := StartVault(t, true)
	t.Setenv("VAULT_SKIP_VERIFY", "true")
	t.Setenv("VAULT_CACERT", v.CACert)
	auth := vault.Auth{Method: vault.Token, Secret: secret.Source{Text: v.Root.Token()}}
	config := vault.Config{Address: v.Address, Mount: "m", Auth: auth}
	_, err := Must(vault.Connect(t.Context(), config))(t).Create(t.Context(), "key", pki.P256)
	Fails(t, err, "certificate is not trusted", "ca_cert")
	config.CACert = v.CACert
	Check(t, Must(vault.Connect(t.Context(), config))(t).EnableMounts(t.Context()))
}
