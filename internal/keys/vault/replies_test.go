package vault_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/keys"
	"github.com/mayfly-ca/mayfly/internal/keys/vault"
	"github.com/mayfly-ca/mayfly/internal/secret"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// answer makes the proxy give one reply to every request.
func (b *bed) answer(status int, body string) {
	b.tamper.Store(new(func(r *http.Response, _ []byte) []byte {
		r.StatusCode = status
		return []byte(body)
	}))
}

func TestOnlyVaultsOwnReplyMeansAbsent(t *testing.T) {
	b := newBed(t, nil)
	c, _ := b.connect(t)
	key := Must(c.Create(t.Context(), "other", pki.Ed25519))(t)
	kv := vault.KV{Mount: "secret", Path: "mayfly/prod", Field: "secret"}
	b.PutKV(t, kv.Path, map[string]any{"secret": "x"})
	Check(t, c.WriteWitness(t.Context(), []byte("witness")))

	for _, reply := range []struct {
		status int
		body   string
	}{
		{404, "404 page not found\n"}, {404, ""}, {404, "{}"}, {404, "null"}, {404, `{"message":"no Route matched"}`},
		{404, `{"errors":["no such backend"]}`}, {200, "{}"}, {200, "<html>"}, {403, "Forbidden"},
	} {
		b.answer(reply.status, reply.body)
		_, readErr := c.Read(t.Context(), kv, 0)
		_, markErr := c.ReadWitness(t.Context())
		writeErr := c.WriteWitness(t.Context(), []byte("witness"))
		for _, err := range []error{readErr, markErr, writeErr, c.Check(t.Context(), key)} {
			absent := errors.Is(err, vault.ErrNotFound) || errors.Is(err, keys.ErrMissing)
			if ca.ReasonOf(err) != ca.KeysUnavailable || absent {
				t.Errorf("the reply %v gave %v, want an outage", reply, err)
			}
		}
	}
	Equal(t, "logins", b.count("/login"), 1)

	b.tamper.Store(nil)
	Check(t, b.Root.KVv2("secret").Delete(t.Context(), kv.Path))
	_, err := c.Read(t.Context(), kv, 0)
	hasCause(t, "a deleted secret", err, vault.ErrNotFound)

	b.Write(t, "mayfly/keys/other/config", map[string]any{"deletion_allowed": true})
	Must(b.Root.Logical().Delete("mayfly/keys/other"))(t)
	hasCause(t, "a deleted key", c.Check(t.Context(), key), keys.ErrMissing)
	b.Write(t, "mayfly/keys/other", map[string]any{"type": "ed25519"})
	hasCause(t, "a key that was made again", c.Check(t.Context(), key), keys.ErrMissing)

	Check(t, b.Root.Sys().Unmount("mayfly"))
	err = c.Check(t.Context(), key)
	FailsWith(t, err, ca.KeysUnavailable, "no such mount")
	if errors.Is(err, keys.ErrMissing) {
		t.Errorf("a missing mount gave %v, which says that the key is missing", err)
	}
}

func hasCause(t *testing.T, what string, err, cause error) {
	t.Helper()
	if !errors.Is(err, cause) {
		t.Errorf("%s gave %v, want the cause %q", what, err, cause)
	}
}

func TestAKVMountOfTheWrongVersionIsNamed(t *testing.T) {
	b := newBed(t, nil)
	c, _ := b.connect(t)
	Check(t, b.Root.Sys().Unmount("secret"))
	Check(t, b.Root.Sys().Unmount("mayfly-state"))
	kv := vault.KV{Mount: "secret", Path: "mayfly/prod", Field: "secret"}
	_, err := c.Read(t.Context(), kv, 0)
	Fails(t, err, "vault secrets enable -path=secret -version=2 kv")
	_, err = c.ReadWitness(t.Context())
	Fails(t, err, "vault secrets enable -path=mayfly-state -version=1 kv")

	b.Write(t, "sys/mounts/secret", map[string]any{"type": "kv"})
	b.Write(t, "secret/mayfly/prod", map[string]any{"secret": "x"})
	_, err = c.Read(t.Context(), kv, 0)
	Fails(t, err, "secret is not a KV version 2", "vault kv enable-versioning secret")

	b.Write(t, "sys/mounts/mayfly-state", map[string]any{"type": "kv-v2"})
	_, err = c.ReadWitness(t.Context())
	Fails(t, err, "mayfly-state is not a KV version 1", "vault secrets move")
	Fails(t, c.WriteWitness(t.Context(), []byte("witness")), "mayfly-state is not a KV version 1")
}

// A standby stands in for a node that serves reads, and learns of each write late.
type standby struct {
	active  http.Handler
	indexed bool // It sends and checks X-Vault-Index, as Vault Enterprise does.

	mu      sync.Mutex
	written map[string]time.Time // by the last segment of the path
	stale   int                  // requests that came before their write did
}

func (s *standby) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	const lag = 50 * time.Millisecond
	s.mu.Lock()
	defer s.mu.Unlock()
	lacks := func(name string) bool { return time.Since(s.written[name]) < lag }
	refuse := func(status int, errs string) {
		s.stale++
		w.WriteHeader(status)
		fmt.Fprintf(w, `{"errors":[%s]}`, errs)
	}
	name := r.URL.Path[strings.LastIndex(r.URL.Path, "/")+1:]
	signing := strings.Contains(r.URL.Path, "/sign/")
	switch {
	case s.indexed && (lacks("login") || lacks(r.Header.Get("X-Vault-Index"))):
		refuse(http.StatusPreconditionFailed, `"required index state not present"`)
	case lacks("login"):
		refuse(http.StatusForbidden, `"permission denied"`)
	case r.Method != http.MethodGet && !signing:
		if s.indexed {
			w.Header().Set("X-Vault-Index", name)
		}
		s.active.ServeHTTP(w, r)
		s.written[name] = time.Now()
	case lacks(name) && signing:
		refuse(http.StatusBadRequest, `"signing key not found"`)
	case lacks(name):
		refuse(http.StatusNotFound, "")
	default:
		s.active.ServeHTTP(w, r)
		if !s.indexed && !signing {
			s.written[name] = time.Now() // The next request goes to another standby, which is further behind.
		}
	}
}

func TestAStandbyThatLagsIsWaitedFor(t *testing.T) {
	b := newBed(t, nil)
	for _, indexed := range []bool{true, false} {
		active := httputil.NewSingleHostReverseProxy(Must(url.Parse(b.config.Address))(t))
		s := &standby{active: active, indexed: indexed, written: map[string]time.Time{}}
		server := httptest.NewServer(s)
		t.Cleanup(server.Close)
		config, logins := b.config, b.count("/login")
		config.Address = server.URL
		c := Must(vault.Connect(t.Context(), config))(t)
		for i := range 3 {
			key := Must(c.Create(t.Context(), fmt.Sprintf("key-%t-%d", indexed, i), pki.Ed25519))(t)
			Must(c.Sign(t.Context(), key, []byte("message")))(t)
		}
		if indexed {
			Check(t, c.WriteWitness(t.Context(), []byte("witness")))
			Equal(t, "the witness that was just written", string(Must(c.ReadWitness(t.Context()))(t)), "witness")
		}
		Equal(t, "logins", b.count("/login")-logins, 1)
		s.mu.Lock()
		if s.stale == 0 {
			t.Error("no request reached the standby while it was behind")
		}
		s.mu.Unlock()
	}

	c, _ := b.connect(t)
	b.answer(http.StatusPreconditionFailed, `{"errors":["required index state not present"]}`)
	_, err := c.ReadWitness(t.Context())
	FailsWith(t, err, ca.KeysUnavailable, "has not caught up")
}

func TestOnlyARefusedSecretIDDelaysTheNextLogin(t *testing.T) {
	t.Parallel()
	v, dir := StartVault(t, true), Dir(t)
	v.Prepare(t, "mayfly", vault.Policy("mayfly", "secret"))
	v.AppRole(t, "mayfly", dir, map[string]any{"secret_id_bound_cidrs": "192.0.2.0/24"})
	config := appRoleConfig(strings.Replace(v.Address, "https", "http", 1), dir)
	config.CACert = v.CACert
	for range 5 {
		_, err := vault.Connect(t.Context(), config)
		Fails(t, err, "https://")
	}
	config.Address = v.Address
	for range 5 {
		_, err := vault.Connect(t.Context(), config)
		Fails(t, errors.Unwrap(err), "CIDR restrictions")
	}
	v.Write(t, "auth/"+config.Auth.Mount+"/role/mayfly", map[string]any{"secret_id_bound_cidrs": "127.0.0.0/8"})
	Must(vault.Connect(t.Context(), config))(t)
}

func TestNoVaultVariableReachesTheClient(t *testing.T) {
	v := StartVault(t, false)
	v.Prepare(t, "mayfly", vault.Policy("mayfly", "secret"))
	active := httputil.NewSingleHostReverseProxy(Must(url.Parse(v.Address))(t))
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Extra") != "" {
			t.Error("a header of VAULT_HEADERS was sent")
		}
		active.ServeHTTP(w, r)
	}))
	defer proxy.Close()
	auth := vault.Auth{Method: vault.Token, Secret: secret.Source{Text: v.Token(t, "mayfly", nil)}}
	for name, value := range map[string]string{
		"VAULT_CACERT": "/no/such/file", "VAULT_HEADERS": `{"X-Extra": "1"}`,
		"VAULT_WRAP_TTL": "60", "VAULT_MAX_RETRIES": "many",
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, value)
			c := Must(vault.Connect(t.Context(), vault.Config{Address: proxy.URL, Mount: "mayfly", Auth: auth}))(t)
			Check(t, c.WriteWitness(t.Context(), []byte(name)))
			Equal(t, "the mark", string(Must(c.ReadWitness(t.Context()))(t)), name)
		})
	}
}

func TestASilentTLSHandshakeIsGivenUp(t *testing.T) {
	t.Parallel()
	listener := Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	defer listener.Close()
	auth := vault.Auth{Method: vault.Token, Secret: secret.Source{Text: "token"}}
	config := vault.Config{Address: "https://" + listener.Addr().String(), Mount: "m", Auth: auth}
	c := Must(vault.Connect(t.Context(), config))(t)
	_, err := c.ReadWitness(t.Context())
	FailsWith(t, err, ca.KeysUnavailable)

	conn := Must(listener.Accept())(t)
	defer conn.Close()
	Check(t, conn.SetReadDeadline(time.Now().Add(Patience)))
	Must(io.Copy(io.Discard, conn))(t) // It ends when the client hangs up.
}

func TestATokenThatCannotBeRenewedIsReportedBeforeItExpires(t *testing.T) {
	b := newBed(t, nil)
	awaitWarning := func(phrases ...string) *vault.Client {
		t.Helper()
		c, sign := b.connect(t)
		Eventually(t, "a warning", func() error {
			if c.Warning() == nil {
				return errors.New("there is none")
			}
			return nil
		})
		Check(t, sign())
		Fails(t, c.Warning(), phrases...)
		return c
	}
	useFixed := func(settings map[string]any) {
		b.config.Auth = vault.Auth{Method: vault.Token, Secret: secret.Source{Text: b.Token(t, "mayfly", settings)}}
	}
	useFixed(map[string]any{"renewable": false, "ttl": "1h"})
	awaitWarning("cannot be renewed", "expires at 20")
	useFixed(map[string]any{"type": "batch", "ttl": "1h"})
	awaitWarning("cannot be renewed", "expires at 20")

	// A token in a file may yet be replaced, so it is reported only near its end.
	b.useToken(t, map[string]any{"renewable": false, "ttl": "1h"})
	b.tamper.Store(new(func(_ *http.Response, body []byte) []byte {
		return []byte(strings.Replace(string(body), `"creation_ttl":3600`, `"creation_ttl":360000`, 1))
	}))
	c := awaitWarning("cannot be renewed", "expires at 20")
	b.useToken(t, map[string]any{"period": "1h"})
	Eventually(t, "the new token", c.Warning)

	// The policy of an earlier release does not let the CA look its token up.
	earlier := strings.Replace(vault.Policy("mayfly", "secret"), "lookup-self", "nothing", 1)
	Check(t, b.Root.Sys().PutPolicy("mayfly", earlier))
	useFixed(map[string]any{"renewable": false, "ttl": "1h"})
	awaitWarning("cannot be renewed", "auth/token/lookup-self")
}
