package vault

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"

	"github.com/mayfly-ca/mayfly/ca"
)

// ErrNotFound is among the causes of an error if Vault itself says that a secret is not, or no longer, there.
var ErrNotFound = errors.New("the secret is absent")

// explain words a failure for any caller, and keeps Vault's own words as the cause.
func explain(path string, err error) error {
	if _, explained := errors.AsType[*ca.Error](err); explained || err == nil {
		return err
	}
	const checkPaths = "an operator must check the address, namespace, mounts and paths in mayfly.yaml"
	message, hint := "Vault gave an error", "try again; `mayfly status` shows an operator what Vault said"
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, foreign := errors.AsType[foreignReply](err)
	switch status := statusOf(err); {
	case says(err, "Vault is sealed"):
		message, hint = "Vault is sealed", "try again once an operator has unsealed it"
	case status == http.StatusForbidden && invalidToken(err):
		message, hint = "the CA's Vault token has expired or was revoked", "an operator must give it a new one"
	case status == http.StatusForbidden:
		message, hint = "Vault denied the CA's request", "the CA's token or role needs vault-policy.hcl, which `mayfly init` wrote; of secrets, that covers only secret/MOUNT/*"
	case noMount(err):
		message, hint = "Vault has no such mount", checkPaths
	case status == http.StatusNotFound:
		message, hint = "Vault does not have what the CA asked for", checkPaths
	case status == http.StatusPreconditionFailed:
		message = "the Vault standby that answered has not caught up with the active node"
		hint = "try again; if this lasts, an operator must give the CA the address of the active node"
	case status == http.StatusTooManyRequests:
		message, hint = "Vault is limiting the CA's rate", "try again; an operator can raise the quota"
	case errors.Is(err, errRedirect):
		message, hint = "Vault answered with a redirect, which the CA never follows", "an operator must give it the address of the active node, or of one that forwards"
	case errors.Is(err, errPlainHTTP):
		message, hint = "Vault expects TLS", "an operator must start its address in mayfly.yaml with https://"
	case errors.Is(err, http.ErrSchemeMismatch):
		message, hint = "Vault does not use TLS at its address", "an operator must check the address in mayfly.yaml"
	case untrusted:
		message, hint = "Vault's TLS certificate is not trusted", "an operator must set vault.ca_cert in mayfly.yaml"
	case foreign:
		message = "something other than Vault answered at its address"
		hint = "try again; an operator must check the address in mayfly.yaml, and any proxy in front of Vault"
	case status == 0:
		message, hint = "Vault gave no usable answer", "try again; an operator must check that it is up, at the address in mayfly.yaml"
	}
	return ca.Errorf(ca.KeysUnavailable, "%s", message).WithHint("%s", hint).WithCause(fmt.Errorf("%s: %w", path, err))
}
