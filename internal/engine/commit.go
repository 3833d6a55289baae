package engine

import (
	"context"
	"errors"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/plumbing/batch"
)

const (
	// maxBatch bounds how long one commit holds the lock on the head.
	maxBatch = 512
	// storeTimeout keeps a store that does not answer from making the CA seem silent too.
	storeTimeout = 10 * time.Second
)

// A change is one request's part of a commit. If apply returns an error, nothing that it wrote is stored,
// apart from a refusal recorded with [txn.refuse]. To store its writes and still return an error,
// a change calls [txn.keepWrites] last.
//
// Apply runs on another goroutine, perhaps after its caller has given up, and runs again if the batch is restarted.
// It must therefore hand back results through [commitValue], and not through the caller's variables, and any other
// effect outside the transaction must happen only once.
type change struct {
	apply func(*txn) error
	err   error
}

// commit returns once apply has run and its writes are durable. Concurrent calls share one transaction and one sync.
func (c *CA) commit(ctx context.Context, apply func(*txn) error) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	ch := &change{apply: func(t *txn) error {
		if err := ctx.Err(); err != nil {
			return err // Use up no quota or approval for a caller who has left.
		}
		return apply(t)
	}}
	if err := c.commits.Do(ctx, ch); err != nil {
		return storeError(err)
	}
	return storeError(ch.err)
}

// commitAs is commit on behalf of a caller, whose rights it checks again under the lock.
func (c *CA) commitAs(ctx context.Context, caller *Caller, apply func(*txn) error) error {
	if err := c.checkDiskSpaceFor(caller); err != nil {
		return err
	}
	return c.commit(ctx, func(t *txn) error {
		if err := t.recheckCaller(caller); err != nil {
			return err
		}
		return apply(t)
	})
}

// commitValue is commitAs for a change that has a result. A nil caller is the CA itself.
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

// refuse records that r was refused, and returns err once the record is durable.
func (c *CA) refuse(ctx context.Context, caller *Caller, r ledger.Record, err error) error {
	if err := c.chargeRecord(caller); err != nil {
		return err
	}
	return c.commitAs(ctx, caller, func(t *txn) error { return t.refuse(r, err) })
}

// errRestartBatch rolls a transaction back, because one of its changes failed after it had written.
var errRestartBatch = errors.New("a change failed after it had written")

// commitBatch runs the changes in order, in one transaction. Each change sees the earlier ones and fails alone.
// Only a failure of the store fails them all.
func (c *CA) commitBatch(changes []*change) error {
	for {
		head, err := c.tryBatch(changes)
		if errors.Is(err, errRestartBatch) {
			continue // This is rare, since changes check before they write. It is cheaper than a savepoint for each.
		}
		if err != nil {
			c.storeFailures.Add(1) // The commit may have happened all the same.
			c.notifyChange()
			return err
		}
		c.observeHead(head)
		return nil
	}
}

func (c *CA) tryBatch(changes []*change) (head Head, _ error) {
	ctx := context.Background() // A commit outlives any one request in it.
	err := c.store.Update(ctx, func(tx Tx) (err error) {
		defer batch.Recover(&err) // After a panic, the store rolls back and unlocks the head.
		t, err := c.begin(ctx, tx, len(changes))
		if err != nil {
			return err
		}
		for _, ch := range changes {
			if !t.run(ch) {
				return errRestartBatch
			}
		}
		head = t.head
		return tx.Append(ctx, t.records, t.head)
	})
	return head, err
}

// begin reads the locked head and the clock.
func (c *CA) begin(ctx context.Context, tx Tx, changes int) (*txn, error) {
	head, err := tx.Head(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.checkNotBehind(head, c.latest.Load()); err != nil {
		return nil, err
	}
	now, settled := c.clock.read(&head)
	head.Settled = settled
	if now.After(head.Time) {
		head.Time = now
	}
	return &txn{
		Reader: tx, txReader: tx, tx: tx, ctx: ctx,
		head: head, records: make([]ledger.Record, 0, changes), now: now, settled: settled,
	}, nil
}

// run applies one change, and undoes it if it fails. It returns false if that needs a rollback of the transaction,
// and has then replaced ch.apply, so that the next run only records the refusal and returns the same error.
func (t *txn) run(ch *change) bool {
	t.keepWrites()
	before := t.head
	ch.err = ch.apply(t)
	// Replicas notice new versions by a higher seq, and the ledger must say what changed.
	if ch.err == nil && t.head.Versions != before.Versions && t.head.Seq == before.Seq {
		ch.err = ca.AsError(errors.New("a change raised a version and left no record"))
	}
	if ch.err == nil {
		return true
	}
	failure, refusal := ch.err, t.refusal
	fail := func(t *txn) error {
		if refusal != nil {
			t.record(*refusal)
			t.keepWrites()
		}
		return failure
	}
	if t.wrote {
		ch.apply = fail
		return false
	}
	t.head = t.keptHead
	t.records = t.records[:t.keptRecords]
	ch.err = fail(t)
	return true
}
