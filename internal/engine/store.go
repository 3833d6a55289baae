package engine

import (
	"context"
	"errors"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// A Store keeps all of a deployment's state except its private keys. It is made of one small interface for each
// subject, which is declared beside the code that uses it. A reader returns nil and no error for what does not exist.
type Store interface {
	Reader
	ledgerSearcher
	exportReader
	sessionSearcher
	revocationSearcher
	spareKeyReader

	// Update locks the ledger's head, calls f, and commits durably unless f or a method of the Tx failed.
	// After any other error, the commit may or may not have happened.
	Update(ctx context.Context, f func(Tx) error) error
}

// A Reader has the reads that work both inside and outside a transaction.
type Reader interface {
	Head(ctx context.Context) (Head, error)
	snapshotReader
	authorityReader
	sessionReader
	guardReader
	requestReader
	checkpointReader
	resultReader
	replicaReader
}

// A Tx is an open transaction. It sees its own writes.
type Tx interface {
	Reader
	txReader
	writer
	versionedWriter
	claimer

	// Append adds records to the ledger and to its Merkle tree, and stores the head.
	Append(ctx context.Context, records []ledger.Record, head Head) error
}

// A txReader has the reads that only a transaction needs.
type txReader interface {
	// LastExpiry returns the latest LastExpiry among a destination's roots for clients.
	LastExpiry(ctx context.Context, destination string) (time.Time, error)
	// IsRevoked reports whether any of these entries of a [protocol.SerialSet] is revoked.
	IsRevoked(ctx context.Context, entries []string) (bool, error)
	// Origin returns the session that a platform's session or a workload's run has had.
	// The session is "" if the origin ended before it had any.
	Origin(ctx context.Context, origin string) (session string, known bool, err error)
}

// A writer has the writes that change no snapshot.
type writer interface {
	sessionWriter
	guardWriter
	requestWriter
	checkpointWriter
	keyWriter
	resultWriter
	replicaWriter

	// DeleteExpired deletes some of the rows that are of no use after now, and some of the records that were pruned.
	// It reports whether there may be more.
	DeleteExpired(ctx context.Context, now time.Time) (more bool, err error)
}

// Head is the end of the ledger, and the one row that every commit locks.
type Head struct {
	Seq int64 // of the last record
	// Time never goes back, so that records can be searched by it. It may be ahead, so no decision uses it.
	Time    time.Time
	Settled time.Time // see [clock]
	Series  int64     // the number of the last series of serials
	Pruned  int64     // the seq of the last record that was pruned
	Epoch   int64     // changes at each recovery, after which seqs and versions are used again
	Versions
}

// Versions count the changes that can overturn a decision. If a commit finds them as they were when a request
// was decided, it has nothing to check again. Only the methods in txn.go raise them.
type Versions struct {
	// PolicyVersion is the version of the policy in force.
	PolicyVersion int
	// RootVersion grows when any authority changes.
	RootVersion int
	// RevocationVersion grows when anything is revoked, removed or lifted, and a recovery moves it far ahead.
	// Guards and the store's columns call it the revision.
	RevocationVersion int64
	// ResetVersion grows when an agent, a destination or a guard is revoked or removed, and at a recovery.
	// Each replica then empties its [callerCache], and so starts new series of serials.
	ResetVersion int
}

// storeError wraps a failure of the store in an error that a caller may see.
func storeError(err error) error {
	if err == nil {
		return nil
	}
	if _, ours := errors.AsType[*ca.Error](err); ours {
		return err
	}
	return ca.Errorf(ca.StoreUnavailable, "the CA cannot use its database, so nothing was handed out").
		WithHint("try again; an operator finds the cause with `mayfly status`").WithCause(err)
}
