package vault

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"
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

// Read returns a version of the field, or for 0 the latest.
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
	text, _ := reply.Data.Data[k.Field].(string)
	return Version{strings.TrimSpace(text), reply.Data.Metadata.Version, reply.Data.Metadata.Created}, err
}
