package engine

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// A snapshot of the database and the key folder together takes the mark back too. Guards and brokers
// are then the only ones who know that the ledger was longer. So each stream tells them its position:
// the epoch, a seq, and that record's hash. It carries the CA's MAC, so that no caller can raise a false alarm.

// restored is the block that a CA sets once it is shown a position that its ledger lacks. Only [Recover] lifts it.
var restored = Target{"recovery", "restored"}

func errRestored() *ca.Error {
	return ca.Errorf(ca.StoreBehind, "a guard or a broker has seen records that this database lacks: it was restored, and revocations may be lost").
		WithHint("an operator must restore a newer backup, or stop every server and run `mayfly recover`")
}

// position returns that of the record at which the view was made.
func (c *CA) position(ctx context.Context, v *snapshot) (string, error) {
	if known := v.position.Load(); known != nil {
		return *known, nil
	}
	hash, err := c.recordHash(ctx, v.seq)
	if err != nil {
		return "", err
	}
	body := fmt.Sprintf("%d %d %s", v.epoch, v.seq, hash)
	position := body + "." + c.positionMAC(body)
	v.position.Store(&position)
	return position, nil
}

func (c *CA) positionMAC(body string) string {
	mac := hmac.New(sha256.New, slices.Concat(c.checkpointKey.Secret, []byte("/position")))
	mac.Write([]byte(body))
	return fmt.Sprintf("%x", mac.Sum(nil)[:16])
}

func (c *CA) recordHash(ctx context.Context, seq int64) (string, error) {
	hashes, err := c.store.Tree(ctx).ReadHashes([]int64{tlog.StoredHashIndex(0, seq-1)})
	if err != nil {
		return "", broken(err)
	}
	return fmt.Sprintf("%x", hashes[0][:16]), nil
}

// checkPosition closes the CA if it once gave out the position, and its ledger now lacks that record.
func (c *CA) checkPosition(ctx context.Context, position string) error {
	body, mac, found := strings.Cut(position, ".")
	if !found || !hmac.Equal([]byte(mac), []byte(c.positionMAC(body))) {
		return nil
	}
	var (
		epoch, seq int64
		hash       string
	)
	if _, err := fmt.Sscan(body, &epoch, &seq, &hash); err != nil {
		return err
	}
	v, err := c.catchUp(ctx)
	if err != nil {
		return err
	}
	// A recovery has dealt with all that came before it.
	if epoch < v.epoch || slices.Contains(v.blocks, restored) {
		return nil
	}
	if epoch == v.epoch && seq <= c.latest.Load().Seq {
		stored, err := c.recordHash(ctx, seq)
		if err != nil || stored == hash {
			return err
		}
	}
	return c.commit(ctx, func(t *txn) error {
		r := ledger.Record{Event: ledger.EventRestoreNotice, Outcome: ledger.Changed, Caller: callerCA}
		r.AddDetails("lost_record", strconv.FormatInt(seq, 10))
		t.record(r)
		t.head.RevocationVersion++
		return t.PutBlock(t.ctx, restored, true)
	})
}
