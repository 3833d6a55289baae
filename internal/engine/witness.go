package engine

import (
	"context"
	"encoding/json"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/plumbing/sleep"
)

// witnessGap is the least time between two saves, so that a flood of revocations does not flood the key holder.
const witnessGap = 500 * time.Millisecond

// A witness is the ledger's latest checkpoint, with what a recovery needs. The docs call it the stored checkpoint.
// It is kept beside the keys, so restoring the database does not take it back, and the CA can tell that the
// database was restored. Its JSON is the stored form.
type witness struct {
	Checkpoint string    `json:"checkpoint"`
	Time       time.Time `json:"time"`

	Blocks       blockList `json:"blocks,omitempty"`
	Policy       int       `json:"policy_version"`
	PolicySource string    `json:"policy_source"` // the fingerprint of the policy's file
	// Oldest maps an authority's id to its oldest trusted generation, unless that is the first.
	Oldest map[string]int `json:"oldest,omitempty"`

	// A witness of format 1 lacks these three. Guards maps the id of each guard to its destination.
	Guards   map[string]string `json:"guards"`
	Series   int64             `json:"series,omitempty"`
	Revision int64             `json:"revision,omitempty"`
}

func errBehind(format string, args ...any) *ca.Error {
	return ca.Errorf(ca.StoreBehind, "the database is not the one that this CA last used: "+format, args...).
		WithHint("check `store` in mayfly.yaml, or restore a newer backup; " +
			"to go on from this one, stop every server and run `mayfly recover`")
}

// readWitness returns nil if none was ever saved.
func (c *CA) readWitness(ctx context.Context) (w *witness, _ error) {
	text, err := c.witnesses.ReadWitness(ctx)
	if text != nil && (json.Unmarshal(text, &w) != nil || w == nil) {
		w = &witness{Checkpoint: "damaged"} // This matches no store.
	}
	return w, err
}

// checkNotRestored fails unless the store has every record that the witness, which may be nil, knows of.
// The witness must be read before the store, because another replica may save a newer one at any time.
func (c *CA) checkNotRestored(ctx context.Context, w *witness) error {
	if w == nil {
		return nil
	}
	key, err := c.readCheckpointKey(ctx)
	if err != nil {
		return err
	}
	if key == nil {
		return errBehind("it is empty, and the deployment's keys exist")
	}
	if w.Checkpoint == "" {
		return nil
	}
	witnessed, err := c.openWitness(ctx, key, w)
	if err != nil {
		return err
	}
	head, err := c.store.Head(ctx)
	if err != nil {
		return storeError(err)
	}
	if head.Seq < witnessed.Size {
		at := w.Time.Format(time.RFC3339)
		return errBehind("it ends at record %d, and had %d at %s", head.Seq, witnessed.Size, at)
	}
	stored, err := c.store.Checkpoints(ctx, witnessed.Size-1, witnessed.Size)
	if err != nil {
		return storeError(err)
	}
	// A store that has this very checkpoint was not restored. If it was tampered with, `audit verify` says where.
	if len(stored) == 1 && stored[0].Note == w.Checkpoint {
		return nil
	}
	_, err = ledger.Extend(c.store.Tree(ctx), head.Seq, witnessed)
	if err != nil && ca.ReasonOf(err) != ca.StoreUnavailable {
		return errBehind("its first %d records are not those that were signed", witnessed.Size)
	}
	return err
}

// openWitness verifies the witness's checkpoint. A retired key may have signed it, if the CA stopped just after
// replacing that key. The key holder must then have the new key, or else the replacement is forged.
func (c *CA) openWitness(ctx context.Context, key *CheckpointKey, w *witness) (ledger.Checkpoint, error) {
	if checkpoint, err := key.public.Current.Open(w.Checkpoint); err == nil {
		return checkpoint, nil
	}
	errForeign := errBehind("the checkpoint beside the keys is another ledger's, or is damaged")
	checkpoint, err := key.public.Open(w.Checkpoint)
	if err != nil {
		return checkpoint, errForeign
	}
	if err = c.keys.Check(ctx, key.Key); isKeyLost(err) {
		return checkpoint, errForeign
	}
	return checkpoint, err
}

// saveWitness signs a checkpoint and saves it as the witness. It never overwrites a witness that is ahead of the store.
func (c *CA) saveWitness(ctx context.Context) error {
	c.witnessMu.Lock()
	defer c.witnessMu.Unlock()
	signed, err := c.currentCheckpoint(ctx)
	if err != nil {
		return err
	}
	if signed.Note == c.witnessed {
		return nil
	}
	old, err := c.readWitness(ctx)
	if err != nil {
		return err
	}
	if err := c.checkNotRestored(ctx, old); err != nil {
		if ca.ReasonOf(err) == ca.StoreBehind {
			c.behind.CompareAndSwap(nil, ca.AsError(err))
		}
		return err
	}
	if old != nil {
		if size, _ := ledger.SizeOf(old.Checkpoint); size >= signed.Size {
			c.witnessed = signed.Note // Another replica has saved this checkpoint, or a later one.
			return nil
		}
	}
	return c.writeWitness(ctx, signed)
}

func (c *CA) writeWitness(ctx context.Context, signed *ledger.Signed) error {
	snap, err := c.catchUp(ctx)
	if err != nil {
		return err
	}
	guards, err := c.store.Guards(ctx, "")
	if err != nil {
		return storeError(err)
	}
	w := witness{
		Checkpoint: signed.Note, Time: c.now().UTC(), Blocks: snap.blocks,
		Policy: snap.PolicyVersion, PolicySource: ca.Fingerprint(snap.policy.Source),
		Oldest: map[string]int{}, Guards: map[string]string{},
		Series: c.latest.Load().Series, Revision: snap.RevocationVersion,
	}
	for _, g := range guards {
		w.Guards[g.ID] = g.Destination
	}
	for _, a := range snap.authorities {
		if oldest := a.trusted[0].number; oldest > 1 {
			w.Oldest[a.ID] = oldest
		}
	}
	text, err := json.Marshal(w)
	if err != nil {
		return err
	}
	if err := c.witnesses.WriteWitness(ctx, text); err != nil {
		return err
	}
	c.witnessed = signed.Note
	return nil
}

// saveWitnessNow follows a change that a restore must not undo. It waits only briefly. Maintenance reports a failure.
func (c *CA) saveWitnessNow(ctx context.Context) {
	saved := make(chan error, 1)
	go func() { saved <- c.saveWitness(context.WithoutCancel(ctx)) }()
	select {
	case <-saved:
	case <-time.After(witnessGap):
	}
}

// keepWitnessCurrent saves the witness soon after each change of the versions.
// Maintenance saves it after other records, and reports a failure.
func (c *CA) keepWitnessCurrent(ctx context.Context) {
	changed := c.nextChange()
	for {
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
		changed = c.nextChange()
		_ = c.saveWitness(ctx)
		sleep.For(ctx, witnessGap)
	}
}
