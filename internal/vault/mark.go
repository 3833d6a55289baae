package vault

import (
	"context"
	"errors"

	"github.com/mayfly-ca/mayfly/ca"
)

// StateSuffix follows the name of the Transit mount in that of the KV version 1
// mount beside it, as Transit can hold nothing but keys.
const StateSuffix = "-state"

func (c *Client) markPath() string { return c.cfg.Mount + StateSuffix + "/checkpoint" }

// ReadMark implements [ca.KeyHolder].
func (c *Client) ReadMark(ctx context.Context) ([]byte, error) {
	var reply struct{ Data struct{ Mark string } }
	if err := c.call(ctx, callTimeout, c.markPath(), nil, &reply); errors.Is(err, ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return []byte(reply.Data.Mark), nil
}

// WriteMark implements [ca.KeyHolder].
func (c *Client) WriteMark(ctx context.Context, mark []byte) error {
	err := c.call(ctx, callTimeout, c.markPath(), map[string]string{"mark": string(mark)}, nil)
	if errors.Is(err, ErrNotFound) {
		return ca.Errorf(ca.KeysUnavailable, "Vault has no mount for the CA's checkpoint, so a restored backup would go unnoticed").
			WithHint("have a Vault administrator run `vault secrets enable -path=%s kv`", c.cfg.Mount+StateSuffix)
	}
	return err
}
