package vault

import (
	"context"

	"github.com/mayfly-ca/mayfly/ca"
)

// StateSuffix is added to the name of the Transit mount to name a KV version 1 mount. That second mount holds the
// stored checkpoint, because Transit can hold nothing but keys.
const StateSuffix = "-state"

func (c *Client) witnessPath() string { return c.cfg.Mount + StateSuffix + "/checkpoint" }

// ReadWitness implements [keys.WitnessStore].
func (c *Client) ReadWitness(ctx context.Context) ([]byte, error) {
	var reply struct {
		Data struct {
			Witness string `json:"mark"`
		}
	}
	err := c.call(ctx, callTimeout, c.witnessPath(), nil, &reply)
	if absent(err) {
		return nil, nil
	}
	if err != nil {
		return nil, c.explainStateMount(err)
	}
	return []byte(reply.Data.Witness), nil
}

// WriteWitness implements [keys.WitnessStore].
func (c *Client) WriteWitness(ctx context.Context, witness []byte) error {
	err := c.call(ctx, callTimeout, c.witnessPath(), map[string]string{"mark": string(witness)}, nil)
	return c.explainStateMount(err)
}

// explainStateMount adds a remedy to err if the mount for the stored checkpoint is missing or of the wrong kind.
func (c *Client) explainStateMount(err error) error {
	mount := c.cfg.Mount + StateSuffix
	enable := "vault secrets enable -path=" + mount + " -version=1 kv"
	switch {
	case noMount(err):
		return ca.Errorf(ca.KeysUnavailable,
			"Vault has no mount for the CA's checkpoint, so a restored backup would go unnoticed").
			WithHint("check the mount and the namespace in mayfly.yaml, or have a Vault administrator run `%s`", enable)
	case wrongEngine(err):
		return ca.Errorf(ca.KeysUnavailable, "Vault's mount %s is not a KV version 1 engine", mount).
			WithHint("have a Vault administrator run `vault secrets move %s %[1]s-old`, then `%s`", mount, enable)
	default:
		return err
	}
}
