package vault_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/keys/vault"
	"github.com/mayfly-ca/mayfly/internal/secret"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// Vault's Kubernetes method is real. The cluster that it asks is a stand-in,
// which knows only the newest service account token.
func TestKubernetesLoginFollowsTheRotatingToken(t *testing.T) {
	b := newBed(t, nil)
	signer := Must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: Must(pemkey.GenerateP256())(t)}, nil))(t)
	var newest atomic.Pointer[string]
	rotate := func() string {
		token := Must(jwt.Signed(signer).Claims(map[string]any{
			"sub": "system:serviceaccount:mayfly:mayfly",
			"aud": []string{"vault"},
			"jti": rand.Text(),
			"iat": time.Now().Unix(),
			"exp": time.Now().Add(time.Hour).Unix(),
			"kubernetes.io": map[string]any{
				"namespace":      "mayfly",
				"serviceaccount": map[string]string{"name": "mayfly", "uid": "1"},
			},
		}).Serialize())(t)
		newest.Store(&token)
		return Write(t, b.dir, "service-account", token)
	}
	cluster := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review struct{ Spec struct{ Token string } }
		_ = json.NewDecoder(r.Body).Decode(&review)
		fmt.Fprintf(w, `{"status": {"authenticated": %t, "audiences": ["vault"],
			"user": {"username": "system:serviceaccount:mayfly:mayfly", "uid": "1"}}}`,
			review.Spec.Token == *newest.Load())
	}))
	defer cluster.Close()

	b.Write(t, "sys/auth/kubernetes", map[string]any{"type": "kubernetes"})
	b.Write(t, "auth/kubernetes/config", map[string]any{
		"kubernetes_host":      cluster.URL,
		"kubernetes_ca_cert":   string(pemkey.Certificates(cluster.Certificate().Raw)),
		"disable_local_ca_jwt": true,
	})
	b.Write(t, "auth/kubernetes/role/mayfly", map[string]any{
		"bound_service_account_names": "mayfly", "bound_service_account_namespaces": "mayfly", "audience": "vault",
		"token_policies": "mayfly", "token_no_default_policy": true, "token_ttl": "3s", "token_max_ttl": "3s",
	})
	b.config.Auth = vault.Auth{
		Method: vault.Kubernetes, Mount: "kubernetes",
		Role: secret.Source{Text: "mayfly"}, Secret: secret.Source{File: rotate()},
	}
	_, sign := b.connect(t)
	rotate()
	keepSigning(t, sign, 5*time.Second)

	b.config.Auth.Role.Text = "another"
	_, err := vault.Connect(t.Context(), b.config)
	Fails(t, err, "Vault refused the CA's kubernetes login")
}
