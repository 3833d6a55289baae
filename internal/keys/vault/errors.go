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

// explain turns a failure into an error that any caller may see. Vault's own message stays in the private cause.
func explain(path string, err error) error {
	if err == nil {
		return nil
	}
	if _, explained := errors.AsType[*ca.Error](err); explained {
		return err
	}
	message, hint := describe(err)
	return ca.Errorf(ca.KeysUnavailable, "%s", message).WithHint("%s", hint).WithCause(fmt.Errorf("%s: %w", path, err))
}

func describe(err error) (message, hint string) {
	const checkPaths = "an operator must check the address, namespace, mounts and paths in mayfly.yaml"
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, foreign := errors.AsType[foreignReply](err)
	switch status := statusOf(err); {
	case says(err, "Vault is sealed"):
		return "Vault is sealed", "try again once an operator has unsealed it"
	case status == http.StatusForbidden && invalidToken(err):
		return "the CA's Vault token has expired or was revoked", "an operator must give it a new one"
	case status == http.StatusForbidden:
		return "Vault denied the CA's request",
			"the CA's token or role needs vault-policy.hcl, which `mayfly init` wrote; " +
				"of secrets, that covers only secret/MOUNT/*"
	case noMount(err):
		return "Vault has no such mount", checkPaths
	case status == http.StatusNotFound:
		return "Vault does not have what the CA asked for", checkPaths
	case status == http.StatusPreconditionFailed:
		return "the Vault standby that answered has not caught up with the active node",
			"try again; if this lasts, an operator must give the CA the address of the active node"
	case status == http.StatusTooManyRequests:
		return "Vault is limiting the CA's rate", "try again; an operator can raise the quota"
	case errors.Is(err, errRedirect):
		return "Vault answered with a redirect, which the CA never follows",
			"an operator must give it the address of the active node, or of one that forwards"
	case errors.Is(err, errPlainHTTP):
		return "Vault expects TLS", "an operator must start its address in mayfly.yaml with https://"
	case errors.Is(err, http.ErrSchemeMismatch):
		return "Vault does not use TLS at its address", "an operator must check the address in mayfly.yaml"
	case untrusted:
		return "Vault's TLS certificate is not trusted", "an operator must set vault.ca_cert in mayfly.yaml"
	case foreign:
		return "something other than Vault answered at its address",
			"try again; an operator must check the address in mayfly.yaml, and any proxy in front of Vault"
	case status == 0:
		return "Vault gave no usable answer",
			"try again; an operator must check that it is up, at the address in mayfly.yaml"
	default:
		return "Vault gave an error", "try again; `mayfly status` shows an operator what Vault said"
	}
}
