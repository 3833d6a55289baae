package engine

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// witnessGap keeps a stream of revocations from becoming one of writes to the key holder.
const witnessGap = 500 * time.Millisecond

// A witness is the latest checkpoint, kept beside the keys, where no restore of the
// database takes it back. Its JSON is the stored form.
type witness struct {
	Checkpoint string    `json:"checkpoint"`
	Time       time.Time `json:"time"`
	// What a recovery must put back, or tell of.
	Blocks       []Target `json:"blocks,omitempty"`
	Policy       int      `json:"policy_version"`
	PolicySource string   `json:"policy_source"` // its fingerprint
	// Oldest has the oldest generation that each authority still trusts, by its id, unless that is the first.
	Oldest map[string]int `json:"oldest,omitempty"`
	// Guards has the destination of each guard that was not removed, by its id. A mark of format 1 has none of these three.
	Guards   map[string]string `json:"guards"`
	Series   int64             `json:"series,omitempty"`
	Revision int64             `json:"revision,omitempty"`
}

func errBehind(format string, args ...any) *ca.Error {
	return ca.Errorf(ca.StoreBehind, "the database is not the one that this CA last used: "+format, args...).
		WithHint("check `store` in mayfly.yaml, or restore a newer backup; to go on from this one, stop every server and run `mayfly recover`")
}

func (c *CA) readWitness(ctx context.Context) (m *witness, _ error) {
	text, err := c.keys.ReadWitness(ctx)
	if text != nil && (json.Unmarshal(text, &m) != nil || m == nil) {
		m = &witness{Checkpoint: "damaged"} // It matches no store.
	}
	return m, err
}

// checkNotRestored fails unless the store has the records of m, which may be nil. The mark
// must be read first: another replica may leave a newer one at any time.
func (c *CA) checkNotRestored(ctx context.Context, m *witness) error {
	if m == nil {
		return nil
	}
	seal, err := c.store.CheckpointKey(ctx)
	if err != nil {
		return storeError(err)
	} else if seal == nil {
		return errBehind("it is empty, and the deployment's keys exist")
	} else if err := seal.open(); err != nil || m.Checkpoint == "" {
		return err
	}
	marked, err := c.openWitness(ctx, seal, m)
	if err != nil {
		return err
	}
	head, err := c.store.Head(ctx)
	if err != nil {
		return storeError(err)
	} else if head.Seq < marked.Size {
		return errBehind("it ends at record %d, and had %d at %s", head.Seq, marked.Size, m.Time.Format(time.RFC3339))
	}
	// If it has that very checkpoint it was not restored, and what else was done to it is for `audit verify` to name.
	kept, err := c.store.Checkpoints(ctx, marked.Size-1, marked.Size)
	if err != nil || len(kept) == 1 && kept[0].Note == m.Checkpoint {
		return storeError(err)
	}
	if _, err = ledger.Extend(c.store.Tree(ctx), head.Seq, marked); err != nil && ca.ReasonOf(err) != ca.StoreUnavailable {
		return errBehind("its first %d records are not those that were signed", marked.Size)
	}
	return err
}

// saveWitness signs a checkpoint and leaves it beside the keys, unless the mark there is one that the store lacks.
func (c *CA) saveWitness(ctx context.Context) error {
	c.witnessMu.Lock()
	defer c.witnessMu.Unlock()
	signed, err := c.currentCheckpoint(ctx)
	if err != nil || signed.Note == c.witnessed {
		return err
	}
	old, err := c.readWitness(ctx)
	if err == nil {
		err = c.checkNotRestored(ctx, old)
	}
	if err != nil {
		if ca.ReasonOf(err) == ca.StoreBehind {
			c.behind.CompareAndSwap(nil, ca.AsError(err))
		}
		return err
	}
	if old != nil {
		if size, _ := ledger.SizeOf(old.Checkpoint); size >= signed.Size {
			c.witnessed = signed.Note
			return nil
		}
	}
	return c.writeWitness(ctx, signed)
}

func (c *CA) writeWitness(ctx context.Context, signed *ledger.Signed) error {
	v, err := c.catchUp(ctx)
	if err != nil {
		return err
	}
	guards, err := c.store.Guards(ctx, "")
	if err != nil {
		return storeError(err)
	}
	m := witness{
		Checkpoint: signed.Note, Time: c.now().UTC(), Blocks: v.blocks,
		Policy: v.PolicyVersion, PolicySource: ca.Fingerprint(v.policy.Source),
		Oldest: map[string]int{}, Guards: map[string]string{}, Series: c.latest.Load().Series, Revision: v.RevocationVersion,
	}
	for _, g := range guards {
		m.Guards[g.ID] = g.Destination
	}
	for _, a := range v.authorities {
		if oldest := a.trusted[0].number; oldest > 1 {
			m.Oldest[a.ID] = oldest
		}
	}
	text, err := json.Marshal(m)
	if err == nil {
		err = c.keys.WriteWitness(ctx, text)
	}
	if err == nil {
		c.witnessed = signed.Note
	}
	return err
}

// saveWitnessNow is for a change that a restore must not undo. It waits a moment for the mark, and upkeep tells of a failure.
func (c *CA) saveWitnessNow(ctx context.Context) {
	left := make(chan error, 1)
	go func() { left <- c.saveWitness(context.WithoutCancel(ctx)) }()
	select {
	case <-left:
	case <-time.After(witnessGap):
	}
}

// keepWitnessCurrent leaves a mark soon after each revocation or other change. Upkeep sees to the rest, and tells of a failure.
func (c *CA) keepWitnessCurrent(ctx context.Context) {
	for changed := *c.changed.Load(); ; {
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
		changed = *c.changed.Load()
		_ = c.saveWitness(ctx)
		select {
		case <-time.After(witnessGap):
		case <-ctx.Done():
		}
	}
}

// Close leaves a last mark, once Run has returned and no request is under way.
func (c *CA) Close(ctx context.Context) error {
	return errors.Join(c.removeReplica(ctx), c.saveWitness(ctx))
}
