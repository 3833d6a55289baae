package vault

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/hashicorp/vault/api"

	"github.com/mayfly-ca/mayfly/ca"
)

// ErrNotFound is the cause of an error if Vault says that something is not, or no longer, there.
var ErrNotFound = errors.New("404")

func statusOf(err error) int {
	if e, ok := errors.AsType[*api.ResponseError](err); ok {
		return e.StatusCode
	}
	return 0
}

// said returns Vault's own words for an error, on one line.
func said(err error) string {
	if e, ok := errors.AsType[*api.ResponseError](err); ok {
		return fmt.Sprintf("%d %.300s", e.StatusCode, strings.Join(strings.Fields(strings.Join(e.Errors, " ")), " "))
	}
	return err.Error()
}

// explain words a failure for any caller, and keeps Vault's own words as the cause.
func explain(path string, err error) error {
	if _, explained := errors.AsType[*ca.Error](err); explained || err == nil {
		return err
	}
	message, hint := "Vault gave an error", "try again; `mayfly status` shows an operator what Vault said"
	cause := fmt.Errorf("%s: %s", path, said(err))
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch status := statusOf(err); {
	case strings.Contains(said(err), "Vault is sealed"):
		message, hint = "Vault is sealed", "try again once an operator has unsealed it"
	case status == http.StatusForbidden && invalidToken(err):
		message, hint = "the CA's Vault token has expired or was revoked", "an operator must give it a new one"
	case status == http.StatusForbidden:
		message, hint = "Vault denied the CA's request", "the CA's token or role needs vault-policy.hcl, which `mayfly init` wrote; of secrets, that covers only secret/MOUNT/*"
	case status == http.StatusNotFound:
		cause = fmt.Errorf("%s: %w", path, ErrNotFound)
		message, hint = "Vault does not have what the CA asked for", "an operator must check the address, namespace, mounts and paths in mayfly.yaml"
	case status == http.StatusTooManyRequests:
		message, hint = "Vault is limiting the CA's rate", "try again; an operator can raise the quota"
	case status/100 == 3:
		message, hint = "Vault answered with a redirect, which the CA never follows", "an operator must give it the address of the active node, or of one that forwards"
	case untrusted:
		message, hint = "Vault's TLS certificate is not trusted", "an operator must set vault.ca_cert in mayfly.yaml"
	case status == 0:
		message, hint = "Vault gave no usable answer", "try again; an operator must check that it is up, at the address in mayfly.yaml"
	}
	return ca.Errorf(ca.KeysUnavailable, "%s", message).WithHint("%s", hint).WithCause(cause)
}

func invalidToken(err error) bool { return strings.Contains(said(err), "invalid token") }
