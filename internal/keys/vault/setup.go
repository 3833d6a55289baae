package vault

import (
	"context"
	"fmt"
)

// Policy returns a Vault policy with the least access that a deployment needs. The deployment may create keys of two
// types, and sign with a version that it names. It may not export, configure, rotate, list or delete keys.
func Policy(mount, kvMount string) string {
	return fmt.Sprintf(`# All that Mayfly needs from Vault.

# Make root keys and read their public halves. The "+" is one path segment: a
# "*" would also cover keys/NAME/config, which can make a key exportable.
path "%[1]s/keys/+" {
  capabilities       = ["read", "update"]
  allowed_parameters = { "type" = ["ecdsa-p256", "ed25519"] }
}

path "%[1]s/sign/+" {
  capabilities        = ["update"]
  required_parameters = ["key_version"]
}

# The ledger's latest checkpoint, by which a restored database is known.
path "%[1]s%[4]s/checkpoint" {
  capabilities = ["create", "read", "update"]
}

# Webhook signing secrets and environment keys.
path "%[2]s/data/%[1]s/*" {
  capabilities = ["read"]
}

path "%[3]s" {
  capabilities = ["update"]
}

# To warn before a token that cannot be renewed expires.
path "%[5]s" {
  capabilities = ["read"]
}
`, mount, kvMount, renewPath, StateSuffix, lookupPath)
}

// EnableMounts creates the deployment's two mounts. It needs a token that may do far more than [Policy] allows.
func (c *Client) EnableMounts(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, slowTimeout)
	defer cancel()
	for mount, engine := range map[string]string{c.cfg.Mount: "transit", c.cfg.Mount + StateSuffix: "kv"} {
		request := map[string]string{"type": engine, "description": "Mayfly"}
		if err := c.conn.send(ctx, c.conn.Token(), "sys/mounts/"+mount, request, nil); err != nil {
			return fmt.Errorf("cannot make the mount %s in Vault at %s: %w; "+
				"check that Vault is up and that the token may write sys/mounts/%[1]s", mount, c.cfg.Address, err)
		}
	}
	return nil
}
