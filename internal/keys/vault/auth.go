package vault

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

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
	Mount  string        // where the auth method is mounted
	Role   secret.Source // AppRole's role id, or Kubernetes' role
	// Secret is the token, the secret id or the service account's JWT. It is
	// read again for each login, so it can be replaced while the CA runs.
	Secret secret.Source
}

// A lease is a token with its TTL.
type lease struct {
	Token     string `json:"client_token"`
	Seconds   int    `json:"lease_duration"` // 0 means that the token never expires
	Renewable bool   `json:"renewable"`
}

func (l lease) ttl() time.Duration { return time.Duration(l.Seconds) * time.Second }

// logIn trades the role and the secret for a token.
func (a Auth) logIn(ctx context.Context, conn *conn, role, secret string) (lease, error) {
	request := map[string]string{"role_id": role, "secret_id": secret}
	if a.Method == Kubernetes {
		request = map[string]string{"role": role, "jwt": secret}
	}
	var reply struct{ Auth lease }
	path := "auth/" + a.Mount + "/login"
	err := conn.send(ctx, "", path, request, &reply)
	if status := statusOf(err); status == http.StatusBadRequest || status == http.StatusForbidden {
		// Some of Vault's refusals quote the secret.
		refusal := refusedLogin{text: path + ": " + strings.ReplaceAll(err.Error(), secret, "[secret]")}
		refusal.wrongID = says(err, "invalid role") || says(err, "invalid secret")
		return lease{}, ca.Errorf(ca.KeysUnavailable, "Vault refused the CA's %s login", a.Method).
			WithHint("%s", a.remedy(status)).WithCause(refusal)
	}
	if err == nil && reply.Auth.Token == "" {
		err = errors.New("the reply holds no token")
	}
	return reply.Auth, explain(path, err)
}

// remedy returns the hint for a login that was refused with a status.
func (a Auth) remedy(status int) string {
	if status == http.StatusBadRequest {
		return "an operator must check the role and its secret"
	}
	remedy := fmt.Sprintf("an operator must check the role, and that the method is enabled at auth/%s", a.Mount)
	if a.Method == AppRole {
		remedy += "; `vault read sys/locked-users` shows whether failed logins have locked the role out"
	}
	return remedy
}

// A refusedLogin is a login that Vault received and refused.
type refusedLogin struct {
	text    string
	wrongID bool // Only a wrong role id or secret id counts towards AppRole's lockout.
}

func (r refusedLogin) Error() string { return r.text }

const renewPath = "auth/token/renew-self"

func renew(ctx context.Context, conn *conn, token string) (lease, error) {
	var reply struct{ Auth lease }
	err := conn.send(ctx, token, renewPath, struct{}{}, &reply)
	return reply.Auth, err
}
