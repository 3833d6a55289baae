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

	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// Restoring the database and the key folder together takes the witness back too. Only guards and brokers then know
// that the ledger was longer. Each stream therefore tells its receiver the ledger's position: the epoch, a seq, and
// that record's hash. The receiver sends the position back with its calls. A position carries the CA's MAC, so that no
// caller can raise a false alarm.

// position returns the position of the record at which the snapshot was loaded.
func (c *CA) position(ctx context.Context, snap *snapshot) (string, error) {
	if known := snap.position.Load(); known != nil {
		return *known, nil
	}
	hash, err := c.recordHash(ctx, snap.seq)
	if err != nil {
		return "", err
	}
	body := fmt.Sprintf("%d %d %s", snap.epoch, snap.seq, hash)
	position := body + "." + c.positionMAC(body)
	snap.position.Store(&position)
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

// checkPosition sets the restoreLock if the CA once gave out the position, and its ledger now lacks that record.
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
	snap, err := c.catchUp(ctx)
	if err != nil {
		return err
	}
	// A recovery has already dealt with the positions of earlier epochs.
	if epoch < snap.epoch || snap.blocks.has(restoreLock) {
		return nil
	}
	if epoch == snap.epoch && seq <= c.latest.Load().Seq {
		stored, err := c.recordHash(ctx, seq)
		if err != nil {
			return err
		}
		if stored == hash {
			return nil
		}
	}
	return c.commit(ctx, func(t *txn) error {
		r := ledger.Record{Event: ledger.EventRestoreNotice, Outcome: ledger.Changed, Caller: callerCA}
		r.AddDetails("lost_record", strconv.FormatInt(seq, 10))
		t.record(r)
		return t.putBlock(restoreLock, true)
	})
}
