package vault

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/secret"
)

// A Method is a way to log in.
type Method string

// The methods.
const (
	Token      Method = "token"
	AppRole    Method = "approle"
	Kubernetes Method = "kubernetes"
)

// Auth says how to log in.
type Auth struct {
	Method Method
	Mount  string        // of the auth method
	Role   secret.Source // AppRole's role id, or Kubernetes' role
	// Secret is the token, the secret id or the service account's JWT. It is
	// read again for each login, so it can be replaced while the CA runs.
	Secret secret.Source
}

// A lease is a token with its term.
type lease struct {
	Token     string `json:"client_token"`
	Seconds   int    `json:"lease_duration"` // 0 means that it never expires
	Renewable bool   `json:"renewable"`
}

func (l lease) term() time.Duration { return time.Duration(l.Seconds) * time.Second }

// logIn trades the role and the secret for a token.
func (a Auth) logIn(ctx context.Context, client *api.Client, role, secret string) (lease, error) {
	request := map[string]string{"role_id": role, "secret_id": secret}
	if a.Method == Kubernetes {
		request = map[string]string{"role": role, "jwt": secret}
	}
	var reply struct{ Auth lease }
	path := "auth/" + a.Mount + "/login"
	err := send(ctx, client, path, request, &reply)
	if status := statusOf(err); status == http.StatusBadRequest || status == http.StatusForbidden {
		return lease{}, ca.Errorf(ca.KeysUnavailable, "Vault refused the CA's %s login", a.Method).
			WithHint("an operator must check the role and its secret, that the auth method is enabled, and that the role is not locked out").
			WithCause(refusedLogin{status, fmt.Sprintf("%s: %s", path, said(err))})
	}
	if err == nil && reply.Auth.Token == "" {
		err = errors.New("the reply holds no token")
	}
	return reply.Auth, explain(path, err)
}

// A refusedLogin is a login that Vault heard and turned down.
type refusedLogin struct {
	status int
	text   string
}

func (r refusedLogin) Error() string { return r.text }

const renewPath = "auth/token/renew-self"

func renew(ctx context.Context, client *api.Client) (lease, error) {
	var reply struct{ Auth lease }
	err := send(ctx, client, renewPath, struct{}{}, &reply)
	return reply.Auth, err
}
