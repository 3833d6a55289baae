package engine

import (
	"context"
	"errors"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/keys"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// The CA has two keys of its own: the root of its TLS certificate, and the ledger's key.
// Either is replaced only if an operator asks for that, and only if it is lost.

// maxProbedKeys bounds the search for a key that shows the holder to be the right one.
const maxProbedKeys = 8

// lost reports whether a key can never be used again. An outage is not a loss.
func lost(err error) bool {
	return ca.ReasonOf(err) == ca.RootUnsafe || errors.Is(err, keys.ErrMissing)
}

// ownKeyErrors says why each of the two keys is lost. An error is nil if its key is fine.
type ownKeyErrors struct{ root, ledger error }

// findLostKeys changes nothing. It fails if it cannot tell, as in an outage.
func (c *CA) findLostKeys(ctx context.Context) (found ownKeyErrors, _ error) {
	v, err := c.current(ctx)
	if err != nil {
		return found, err
	}
	seal, err := c.readCheckpointKey(ctx)
	if err != nil {
		return found, err
	}
	if v.own() != nil {
		found.root = c.renewServerCertificate(ctx)
	}
	if seal != nil {
		found.ledger = c.checkLedgerKey(ctx, seal)
	}
	if seal != nil && found.ledger == nil {
		_, found.ledger = c.keys.Sign(ctx, seal.Key, []byte("mayfly health probe"))
	}
	for _, err := range []error{found.root, found.ledger} {
		if err != nil && !lost(err) {
			return found, err
		}
	}
	if errors.Is(found.root, keys.ErrMissing) || errors.Is(found.ledger, keys.ErrMissing) {
		return found, c.confirmHolder(ctx, v, seal)
	}
	return found, nil
}

// confirmHolder fails unless the holder has this ledger's mark or another of the deployment's keys.
// Every key is missing from a wrong mount or folder, and none of them is lost.
func (c *CA) confirmHolder(ctx context.Context, v *snapshot, seal *CheckpointKey) error {
	m, err := c.readWitness(ctx)
	if err != nil {
		return err
	}
	if seal != nil && m != nil {
		if _, err := seal.public.Open(m.Checkpoint); err == nil {
			return nil
		}
	}
	keys := []pki.Key{v.own().active.key}
	if seal != nil {
		keys = append(keys, seal.Key)
	}
	for _, a := range v.authorities {
		if a.Purpose != rotation.ForCA && len(keys) < maxProbedKeys {
			keys = append(keys, a.active.key)
		}
	}
	for _, key := range keys {
		if err := c.keys.Check(ctx, key); err == nil {
			return nil
		} else if !lost(err) {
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
		if _, err := c.rotate(ctx, c.snapshot.Load().own().ID, rotation.Compromise, callerCA); err != nil {
			return err
		}
		c.log.WarnContext(ctx, "replaced the CA's own root; pin every home again", "why", ca.AsError(found.root).Message)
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

// openWitness returns the checkpoint of a mark. A retired key may have signed it, if the CA stopped
// just after replacing that key. The holder must then have the new key, or the replacement is forged.
func (c *CA) openWitness(ctx context.Context, seal *CheckpointKey, m *witness) (ledger.Checkpoint, error) {
	if marked, err := seal.public.Current.Open(m.Checkpoint); err == nil {
		return marked, nil
	}
	errForeign := errBehind("the checkpoint beside the keys is another ledger's, or is damaged")
	marked, err := seal.public.Open(m.Checkpoint)
	if err != nil {
		return marked, errForeign
	}
	if err = c.keys.Check(ctx, seal.Key); lost(err) {
		return marked, errForeign
	}
	return marked, err
}
