package vault

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
)

// A KV names one field of a secret in a KV version 2 engine.
type KV struct{ Mount, Path, Field string }

func (k KV) String() string {
	return fmt.Sprintf("field %q of Vault secret %s/%s", k.Field, k.Mount, k.Path)
}

// A Version is one version of a KV field. Its text is "" if the secret lacks the field.
type Version struct {
	Text    string
	Number  int
	Created time.Time
}

// Read returns one version of the field. The version 0 means the latest.
func (c *Client) Read(ctx context.Context, k KV, version int) (Version, error) {
	var reply struct {
		Data struct {
			Data     map[string]any
			Metadata struct {
				Version int
				Created time.Time `json:"created_time"`
			}
		}
	}
	err := c.call(ctx, callTimeout, k.Mount+"/data/"+k.Path+"?version="+strconv.Itoa(version), nil, &reply)
	if absent(err) && version != 0 {
		return Version{}, ErrNotFound
	}
	if err != nil {
		return Version{}, c.explainKV(ctx, k, err)
	}
	text, _ := reply.Data.Data[k.Field].(string)
	metadata := reply.Data.Metadata
	return Version{Text: strings.TrimSpace(text), Number: metadata.Version, Created: metadata.Created}, nil
}

// explainKV adds a remedy to err if a secret cannot be found. None of the commands that it suggests can drop another
// field of the secret.
func (c *Client) explainKV(ctx context.Context, k KV, err error) error {
	notFound := func(format string, args ...any) *ca.Error {
		return ca.Errorf(ca.SecretFailing, format, args...).WithCause(ErrNotFound)
	}
	enable := "vault secrets enable -path=" + k.Mount + " -version=2 kv"
	switch {
	case noMount(err):
		return notFound("Vault has no mount %s", k.Mount).
			WithHint("check the mount's name, or make it with `%s`", enable)
	case wrongEngine(err):
		return notFound("Vault's mount %s is not a KV version 2 engine", k.Mount).WithHint("name a mount that is one")
	case !absent(err):
		return err
	}
	const storeAll = "store all of its fields again, in one write"
	switch latest := deletedVersion(err); {
	case latest.Destroyed:
		return notFound("the secret's latest version was destroyed").WithHint(storeAll)
	case latest.Version > 0:
		return notFound("the secret's latest version was deleted").
			WithHint("bring it back with `vault kv undelete -mount=%s -versions=%d %s`, or %s",
				k.Mount, latest.Version, k.Path, storeAll)
	case c.unversioned(ctx, k.Mount):
		return notFound("Vault's mount %s is not a KV version 2 engine", k.Mount).
			WithHint("name a mount that is one or, if no other program reads this one, "+
				"run `vault kv enable-versioning %s`", k.Mount)
	default:
		// With -cas=0, Vault refuses to overwrite a secret that exists.
		return notFound("Vault has no such secret").
			WithHint("store it with `vault kv put -mount=%s -cas=0 %s %s=-`", k.Mount, k.Path, k.Field)
	}
}

type versionMetadata struct {
	Version   int
	Destroyed bool
}

// deletedVersion returns the metadata that came with an absent secret. It is zero if the secret never existed.
func deletedVersion(err error) versionMetadata {
	var data struct{ Metadata versionMetadata }
	if e, ok := errors.AsType[*replyError](err); ok {
		_ = json.Unmarshal(e.data, &data)
	}
	return data.Metadata
}

// unversioned reports whether a mount is known to be KV version 1. Such a mount answers a read in version 2's form as
// if the secret were absent. Any token that may use a mount may also ask for its version.
func (c *Client) unversioned(ctx context.Context, mount string) bool {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var reply struct {
		Data struct{ Options struct{ Version string } }
	}
	err := c.conn.send(ctx, c.conn.Token(), "sys/internal/ui/mounts/"+mount, nil, &reply)
	return err == nil && reply.Data.Options.Version != "2"
}
