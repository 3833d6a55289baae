package vault

import (
	"context"
	"fmt"
)

// A KV names one field of a secret in a KV version 2 engine.
type KV struct{ Mount, Path, Field string }

func (k KV) String() string {
	return fmt.Sprintf("field %q of Vault secret %s/%s", k.Field, k.Mount, k.Path)
}

// Read returns the field's text, from the secret's latest version.
func (c *Client) Read(ctx context.Context, k KV) (string, error) {
	var reply struct {
		Data struct{ Data map[string]any }
	}
	if err := c.call(ctx, slowTimeout, k.Mount+"/data/"+k.Path, nil, &reply); err != nil {
		return "", err
	}
	text, ok := reply.Data.Data[k.Field].(string)
	if !ok {
		return "", fmt.Errorf("there is no such field; store it with `vault kv put -mount=%s %s %s=-`", k.Mount, k.Path, k.Field)
	}
	return text, nil
}
