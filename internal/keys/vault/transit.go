package vault

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/keys"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/plumbing/batch"
)

// maxBatch keeps a request far below Vault's limits on items and size.
const maxBatch = 256

// Create implements [keys.Holder].
func (c *Client) Create(ctx context.Context, name string, alg pki.Algorithm) (pki.Key, error) {
	if err := c.call(ctx, slowTimeout, c.cfg.Mount+"/keys/"+name, map[string]any{"type": alg}, nil); err != nil {
		return pki.Key{}, err
	}
	key := pki.Key{Name: name, Version: 1}
	got, err := c.read(ctx, key, slowTimeout)
	if err == nil && got.alg != alg {
		err = errMismatch(fmt.Errorf("key %s is of type %s, not %s", name, got.alg, alg))
	}
	key.Public = got.public
	return key, err
}

// Check implements [keys.Holder].
func (c *Client) Check(ctx context.Context, key pki.Key) error {
	got, err := c.read(ctx, key, callTimeout)
	if err == nil && !pemkey.Same(got.public, key.Public) {
		return errMismatch(fmt.Errorf("%w: another key has the name %s", keys.ErrMissing, key.Name)).
			WithHint(missingKeyHint)
	}
	return err
}

type transitKey struct {
	alg    pki.Algorithm
	public crypto.PublicKey
}

// read returns the public half of one version of a key. It fails if the private half can leave Vault, or came from
// outside.
func (c *Client) read(ctx context.Context, key pki.Key, timeout time.Duration) (got transitKey, err error) {
	var reply struct {
		Data struct {
			Type       pki.Algorithm
			Exportable bool
			Backup     bool `json:"allow_plaintext_backup"`
			Imported   bool `json:"imported_key"`
			Keys       map[string]struct {
				Public string `json:"public_key"`
			}
		}
	}
	if err := c.callForKey(ctx, timeout, c.cfg.Mount+"/keys/"+key.Name, nil, &reply); err != nil {
		return got, err
	}
	d := reply.Data
	if d.Exportable || d.Backup || d.Imported {
		return got, ca.Errorf(ca.RootUnsafe,
			"the root key is exportable from Vault, so the CA refuses to sign with it").
			WithHint("an operator must treat it as leaked: `mayfly rotate DESTINATION --compromised` or, " +
				"if it is the CA's own and the CA does not start, `mayfly serve --replace-unsafe-root`").
			WithCause(fmt.Errorf("key %s has exportable=%t allow_plaintext_backup=%t imported_key=%t",
				key.Name, d.Exportable, d.Backup, d.Imported))
	}
	version, kept := d.Keys[strconv.Itoa(key.Version)]
	if !kept && len(d.Keys) > 0 {
		return got, errMissingKey(fmt.Sprintf("version %d of key %s was trimmed or archived", key.Version, key.Name))
	}
	text := version.Public
	got.alg = d.Type
	// Vault gives an Ed25519 key in base64, and any other key in PEM.
	raw, err := base64.StdEncoding.DecodeString(text)
	if err == nil && d.Type == pki.Ed25519 && len(raw) == ed25519.PublicKeySize {
		got.public = ed25519.PublicKey(raw)
		return got, nil
	}
	parsed, err := pki.ParsePublicKey([]byte(text))
	if err != nil {
		return got, errMismatch(fmt.Errorf("key %s has no usable version %d", key.Name, key.Version))
	}
	got.public = parsed.Key()
	return got, nil
}

// callForKey is [Client.call] for a path that names a key. If Vault does not know the key, callForKey retries for a
// third of the timeout, because a standby may not have learned of a new key yet.
func (c *Client) callForKey(ctx context.Context, timeout time.Duration, path string, request, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	began := time.Now()
	notFound := func(err error) bool { return absent(err) || says(err, "signing key not found") }
	mayLag := func(err error) bool { return notFound(err) && time.Since(began) < timeout/3 }
	err := retry(ctx, mayLag, func() error { return c.call(ctx, timeout, path, request, reply) })
	if notFound(err) {
		return errMissingKey(path)
	}
	return err
}

const missingKeyHint = "an operator must check the address, namespace and mount in mayfly.yaml; " + keys.ReplaceHint

func errMissingKey(detail string) error {
	return ca.Errorf(ca.KeysUnavailable, "Vault does not have the key").
		WithHint(missingKeyHint).WithCause(fmt.Errorf("%w: %s", keys.ErrMissing, detail))
}

// A signRequest is one message to sign, in a batch.
type signRequest struct {
	Input []byte `json:"input"`

	signature, failure string // Vault's answer
}

// Sign implements [keys.Holder]. Concurrent calls for one key share a request.
func (c *Client) Sign(ctx context.Context, key pki.Key, message []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	s := &signRequest{Input: message}
	if err := c.queue(key).Do(ctx, s); err != nil {
		return nil, explain(c.cfg.Mount+"/sign/"+key.Name, err)
	}
	// Vault answers 200 for a batch even if every item failed.
	if s.failure != "" {
		return nil, errMismatch(fmt.Errorf("signing with %s: %.300s", key.Name, s.failure))
	}
	prefix := "vault:v" + strconv.Itoa(key.Version) + ":"
	signature, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(s.signature, prefix))
	if err != nil || !verify(key.Public, message, signature) {
		return nil, errMismatch(fmt.Errorf("the signature is not by version %d of key %s", key.Version, key.Name))
	}
	return signature, nil
}

func (c *Client) queue(key pki.Key) *batch.Queue[*signRequest] {
	id := key.Name + "/" + strconv.Itoa(key.Version)
	q, ok := c.queues.Load(id)
	if !ok {
		sign := func(items []*signRequest) error { return c.signBatch(key, items) }
		q, _ = c.queues.LoadOrStore(id, batch.New(maxBatch, sign))
	}
	return q
}

func (c *Client) signBatch(key pki.Key, items []*signRequest) error {
	// Without key_version, Vault would sign with the key's newest version, which no verifier trusts.
	request := map[string]any{"batch_input": items, "key_version": key.Version}
	if _, ok := key.Public.(*ecdsa.PublicKey); ok {
		request["prehashed"] = true
		request["hash_algorithm"] = "sha2-256"
		request["marshaling_algorithm"] = "asn1"
	}
	var reply struct {
		Data struct {
			Results []struct{ Signature, Error string } `json:"batch_results"`
		}
	}
	path := c.cfg.Mount + "/sign/" + key.Name
	if err := c.callForKey(context.Background(), callTimeout, path, request, &reply); err != nil {
		return err
	}
	if len(reply.Data.Results) != len(items) {
		return errMismatch(errors.New("the reply does not have one signature for each message"))
	}
	for i, r := range reply.Data.Results {
		items[i].signature, items[i].failure = r.Signature, r.Error
	}
	return nil
}

func verify(key crypto.PublicKey, message, signature []byte) bool {
	switch k := key.(type) {
	case *ecdsa.PublicKey:
		return ecdsa.VerifyASN1(k, message, signature)
	case ed25519.PublicKey:
		return ed25519.Verify(k, message, signature)
	default:
		return false
	}
}

func errMismatch(cause error) *ca.Error {
	return ca.Errorf(ca.KeysUnavailable, "Vault's answer does not match the root that the CA has on record").
		WithHint("an operator must check that this is the deployment's own Vault and mount, " +
			"and that the key's first version was kept").
		WithCause(cause)
}
