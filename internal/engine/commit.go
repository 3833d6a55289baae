package engine

import (
	"context"
	"slices"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/plumbing/batch"
)

const (
	// maxBatch bounds how long one commit holds the head.
	maxBatch     = 512
	storeTimeout = 10 * time.Second
)

// A txn is the commit that a batch of requests shares.
type txn struct {
	Tx
	ctx     context.Context //nolint:containedctx // A commit outlives any one request in it.
	head    Head
	records []ledger.Record
	// These are the commit's one reading of the [clock].
	now, settled time.Time
}

// A change is one request's part of a commit. It checks first and writes
// after: whatever it wrote is committed, even if it returns an error.
type change struct {
	apply func(*txn) error
	err   error
}

// commit returns once apply has run and its writes are durable.
func (c *CA) commit(ctx context.Context, apply func(*txn) error) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout) // Or a store that is silent would look like a CA that is.
	defer cancel()
	ch := &change{apply: func(t *txn) error {
		if err := ctx.Err(); err != nil {
			return err // Spend nothing for a caller who has left.
		}
		return apply(t)
	}}
	if err := c.commits.Do(ctx, ch); err != nil {
		return storeError(err)
	}
	return storeError(ch.err)
}

// commitAs is commit for a caller, whose standing it checks again under the lock.
func (c *CA) commitAs(ctx context.Context, caller *Caller, apply func(*txn) error) error {
	if err := c.checkDiskSpaceFor(caller); err != nil {
		return err
	}
	return c.commit(ctx, func(t *txn) error {
		if err := t.recheck(caller); err != nil {
			return err
		}
		return apply(t)
	})
}

// commitValue is commitAs for a change that has a result. A nil caller is the CA itself.
// A change may still run after its caller has left, so it must write to no variable of the caller's.
func commitValue[T any](ctx context.Context, c *CA, caller *Caller, apply func(*txn) (T, error)) (T, error) {
	var result, none T
	keepResult := func(t *txn) (err error) {
		result, err = apply(t)
		return err
	}
	var err error
	if caller == nil {
		err = c.commit(ctx, keepResult)
	} else {
		err = c.commitAs(ctx, caller, keepResult)
	}
	if err != nil {
		return none, err
	}
	return result, nil
}

// commitBatch runs the changes in order, in one transaction. Each sees the
// earlier ones and fails alone; only a failure of the store fails them all.
func (c *CA) commitBatch(changes []*change) error {
	t := &txn{ctx: context.Background(), records: make([]ledger.Record, 0, len(changes))}
	err := c.store.Update(t.ctx, func(inner Tx) (err error) {
		defer batch.Recover(&err) // Here, so that the store rolls back and lets go of the head.
		t.Tx = inner
		if t.head, err = t.Head(t.ctx); err != nil {
			return err
		}
		if err := c.checkNotBehind(t.head, c.latest.Load()); err != nil {
			return err
		}
		t.now, t.settled = c.clock.read(&t.head)
		t.head.Settled = t.settled
		if t.now.After(t.head.Time) {
			t.head.Time = t.now
		}
		for _, ch := range changes {
			ch.err = ch.apply(t)
		}
		return t.flush()
	})
	if err != nil {
		c.storeFailures.Add(1) // The commit may have happened all the same.
		c.wakeFeeds()
		return err
	}
	c.observeHead(t.head)
	return nil
}

// flush hands the records so far to the store.
func (t *txn) flush() error {
	records := t.records
	t.records = t.records[len(records):]
	return t.Append(t.ctx, records, t.head)
}

// record appends r to the ledger.
func (t *txn) record(r ledger.Record) {
	t.head.Seq++
	r.Seq, r.Time, r.PolicyVersion = t.head.Seq, t.head.Time, t.head.PolicyVersion
	t.records = append(t.records, r)
}

// refuse records that r was refused with err, and returns err.
func (t *txn) refuse(r ledger.Record, err error) error {
	r.Outcome, r.Reason = ledger.Refused, ca.ReasonOf(err)
	t.record(r)
	return err
}

// refuse returns err once the refusal is durable.
func (c *CA) refuse(ctx context.Context, caller *Caller, r ledger.Record, err error) error {
	if err := c.chargeRecord(caller); err != nil {
		return err
	}
	return c.commitAs(ctx, caller, func(t *txn) error { return t.refuse(r, err) })
}

// errConflict makes [CA.As] run the request again, on the state as it is now.
var errConflict = ca.Errorf(ca.Conflict, "the policy or a root changed while the request was under way").WithHint("try again")

// recheck fails if the caller's rights are no longer those it was authenticated with.
func (t *txn) recheck(caller *Caller) error {
	if t.head.PolicyVersion != caller.snapshot.PolicyVersion {
		return errConflict
	}
	if t.head.RevocationVersion == caller.snapshot.RevocationVersion {
		return nil
	}
	if blocks, err := t.Blocks(t.ctx); err != nil {
		return err
	} else if !slices.Equal(blocks, caller.snapshot.blocks) {
		return errConflict
	}
	if caller.Session == nil && caller.Guard == nil {
		return nil
	}
	e, err := findEnrolled(t.ctx, t, caller.Key)
	if err != nil {
		return err
	}
	return e.checkActive(caller.now)
}

// recheckRoots fails unless a destination's roots stand as they do in v: the
// one that signed, and those of its hosts that the reply names.
func (t *txn) recheckRoots(v *snapshot, destination string) error {
	if t.head.RootVersion == v.RootVersion {
		return nil
	}
	for _, was := range []*loadedAuthority{v.clients(destination), v.hosts(destination)} {
		if was == nil {
			continue
		}
		a, err := t.Authority(t.ctx, was.ID)
		if err != nil {
			return err
		}
		if a == nil || a.Removed || !sameStates(a, was.Authority) {
			return errConflict
		}
	}
	return nil
}
