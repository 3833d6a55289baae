package engine

import (
	"context"
	"errors"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/keys"
)

// The CA has two keys of its own: the root of its TLS certificate, and the ledger's key.
// Either is replaced only if an operator asks for that, and only if it is lost.

// maxProbedKeys bounds the search for a key that shows the holder to be the right one.
const maxProbedKeys = 8

// isKeyLost reports whether a key can never be used again. An outage is not a loss.
func isKeyLost(err error) bool {
	return ca.ReasonOf(err) == ca.RootUnsafe || errors.Is(err, keys.ErrMissing)
}

// ownKeyErrors says why each of the two keys is lost. An error is nil if its key is fine.
type ownKeyErrors struct{ root, ledger error }

// findLostKeys changes nothing. It fails if it cannot tell, as in an outage.
func (c *CA) findLostKeys(ctx context.Context) (found ownKeyErrors, _ error) {
	snap, err := c.current(ctx)
	if err != nil {
		return found, err
	}
	checkpointKey, err := c.readCheckpointKey(ctx)
	if err != nil {
		return found, err
	}
	if snap.own() != nil {
		found.root = c.renewServerCertificate(ctx)
	}
	if checkpointKey != nil {
		found.ledger = c.checkLedgerKey(ctx, checkpointKey)
	}
	if checkpointKey != nil && found.ledger == nil {
		_, found.ledger = c.keys.Sign(ctx, checkpointKey.Key, []byte(healthProbe))
	}
	for _, err := range []error{found.root, found.ledger} {
		if err != nil && !isKeyLost(err) {
			return found, err
		}
	}
	if errors.Is(found.root, keys.ErrMissing) || errors.Is(found.ledger, keys.ErrMissing) {
		return found, c.confirmHolder(ctx, snap, checkpointKey)
	}
	return found, nil
}

// confirmHolder fails unless the holder has this ledger's witness or another of the deployment's keys.
// With a wrong mount or folder every key seems to be missing, although none is lost.
func (c *CA) confirmHolder(ctx context.Context, snap *snapshot, checkpointKey *CheckpointKey) error {
	m, err := c.readWitness(ctx)
	if err != nil {
		return err
	}
	if checkpointKey != nil && m != nil {
		if _, err := checkpointKey.public.Open(m.Checkpoint); err == nil {
			return nil
		}
	}
	keys := []pki.Key{snap.own().active.key}
	if checkpointKey != nil {
		keys = append(keys, checkpointKey.Key)
	}
	for _, a := range snap.authorities {
		if a.Purpose != rotation.ForCA && len(keys) < maxProbedKeys {
			keys = append(keys, a.active.key)
		}
	}
	for _, key := range keys {
		if err := c.keys.Check(ctx, key); err == nil {
			return nil
		} else if !isKeyLost(err) {
			return err
		}
	}
	return ca.Errorf(ca.KeysUnavailable, "no key was replaced: none of this deployment's keys was found (%s)", c.keys).
		WithHint("check `keys` in mayfly.yaml, or restore the keys that belong to this database")
}

// requireOwnKeys fails, with nothing changed, if a recovery would need a key that is lost.
func (c *CA) requireOwnKeys(ctx context.Context) error {
	found, err := c.findLostKeys(ctx)
	if err != nil {
		return err
	}
	name, loss := "the CA's own root", found.root
	if loss == nil {
		name, loss = "the ledger's key", found.ledger
	}
	if loss == nil {
		return nil
	}
	state := "is exportable or has expired"
	if errors.Is(loss, keys.ErrMissing) {
		state = "is missing"
	}
	return ca.Errorf(ca.ReasonOf(loss), "nothing was changed: %s %s", name, state).
		WithHint("restore the keys that belong to this database, or run `mayfly recover --replace-unsafe-root`").
		WithCause(errors.Unwrap(loss))
}

// replaceLostKeys replaces whichever of the CA's own keys is lost. It runs before the CA serves.
func (c *CA) replaceLostKeys(ctx context.Context) error {
	found, err := c.findLostKeys(ctx)
	if err != nil {
		return err
	}
	if found.root != nil {
		if err := c.rotate(ctx, c.snapshot.Load().own().ID, rotation.Compromise); err != nil {
			return err
		}
		c.log.WarnContext(ctx, "replaced the CA's own root; pin every home again",
			"why", ca.AsError(found.root).Message)
	}
	if found.ledger == nil {
		return nil
	}
	if err := c.ensureCheckpointKey(ctx); err != nil {
		return err
	}
	if err := c.replaceLedgerKey(ctx, found.ledger); err != nil {
		return err
	}
	c.log.WarnContext(ctx, "replaced the ledger's key; give auditors the new one",
		"key", c.LedgerKey(), "why", ca.AsError(found.ledger).Message)
	return nil
}
