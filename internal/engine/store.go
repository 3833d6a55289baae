package engine

import (
	"context"
	"errors"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// A Store keeps all of a deployment's state but its private keys.
type Store interface {
	Reader
	// Records returns the ledger's records that match: newest first, unless f.After is set.
	Records(ctx context.Context, f ledger.RecordFilter) ([]ledger.Record, error)
	// Tallies counts those of f's agent, session and destination between each edge and the next.
	Tallies(ctx context.Context, f ledger.RecordFilter, edges []time.Time) ([]ledger.Tally, error)
	// Sessions returns the sessions that match, newest first.
	Sessions(ctx context.Context, f SessionFilter) ([]*Session, error)
	// Certificate returns the record of a certificate's making, or nil.
	Certificate(ctx context.Context, serial string) (*ledger.Record, error)
	// ValidCertificates counts, by destination, the target's certificates from before a seq that are valid at a time.
	ValidCertificates(ctx context.Context, of Target, before int64, at time.Time) ([]RevocationResult, error)
	// RevokedOf returns the entries of a [SerialSet] that may cover a session's credentials.
	RevokedOf(ctx context.Context, session *Session) ([]string, error)
	// Revocations returns a destination's that come after from, by revision and then by serials.
	Revocations(ctx context.Context, destination string, from Revocation, limit int) ([]Revocation, error)
	// Refusals takes a session's Seq. It returns the latest refusal of each sort, newest first, and the count of all.
	Refusals(ctx context.Context, session int64) (latest []ledger.Record, total int, err error)
	// SpareKey returns a key that was made for a root of that label and is not in use, or nil.
	SpareKey(ctx context.Context, label string) (*pki.Key, error)
	// Tree reads the hashes of the ledger's Merkle tree, which pruning leaves.
	Tree(ctx context.Context) tlog.HashReader
	// Entries returns the next few records after a seq as they were hashed, each with
	// its hash in the tree. It fails with [LedgerBroken] at one that would be filed wrongly.
	Entries(ctx context.Context, after, through int64) ([]ledger.Entry, error)
	// Checkpoints returns those of a size from after+1 to through, in order.
	Checkpoints(ctx context.Context, after, through int64) ([]ledger.Signed, error)
	// FirstFrom returns the seq of the first record at or after a time.
	FirstFrom(ctx context.Context, from time.Time) (int64, error)
	// Update locks the ledger's head, calls f, and commits durably unless f or
	// any method of the Tx failed. After an error the commit may or may not
	// have happened.
	Update(ctx context.Context, f func(Tx) error) error
}

// A Reader reads the store, inside a transaction or outside. What does not
// exist comes back as nil, with no error.
type Reader interface {
	Head(ctx context.Context) (Head, error)
	PolicySource(ctx context.Context, version int) (source []byte, files map[string]string, err error)
	// Authorities returns all that were not removed.
	Authorities(ctx context.Context) ([]*rotation.Authority, error)
	// AuthorityETags returns their stamps, by id.
	AuthorityETags(ctx context.Context) (map[string]string, error)
	Authority(ctx context.Context, id string) (*rotation.Authority, error)
	Session(ctx context.Context, id string) (*Session, error)
	SessionByKey(ctx context.Context, fingerprint string) (*Session, error)
	SessionByToken(ctx context.Context, hash string) (*Session, error)
	// RevokedSessions returns the ids of those that were ended or given another key after a revision.
	RevokedSessions(ctx context.Context, after int64) ([]string, error)
	// AgentsWithSessions returns the agents that have a session which was not ended.
	AgentsWithSessions(ctx context.Context) ([]string, error)
	// Revisions returns the revision of each destination's newest revocation, if that came after a revision.
	Revisions(ctx context.Context, after int64) (map[string]int64, error)
	// Result returns what [Tx.PutResult] kept.
	Result(ctx context.Context, attempt string) ([]byte, error)
	Replicas(ctx context.Context) ([]Replica, error)
	// Guards returns a destination's or, for "", all that were not removed.
	Guards(ctx context.Context, destination string) ([]*Guard, error)
	GuardByKey(ctx context.Context, fingerprint string) (*Guard, error)
	GuardByToken(ctx context.Context, hash string) (*Guard, error)
	// Blocks returns the revoked agents and destinations, in a fixed order.
	Blocks(ctx context.Context) ([]Target, error)
	// Trail takes a session's Seq, and never returns nil.
	Trail(ctx context.Context, session int64) (*policy.Trail, error)
	// Approvals returns those that match. A limit of -1 is none.
	Approvals(ctx context.Context, f ApprovalFilter) ([]*Approval, error)
	// IdempotencyRecord returns one whose credential is valid at now.
	IdempotencyRecord(ctx context.Context, id string, now time.Time) (*IdempotencyRecord, error)
	CheckpointKey(ctx context.Context) (*CheckpointKey, error)
	LastCheckpoint(ctx context.Context) (*ledger.Signed, error)
}

// A Tx is one commit in the making. It sees its own writes.
type Tx interface {
	Reader
	PutPolicy(ctx context.Context, version int, source []byte, files map[string]string) error
	PutAuthority(ctx context.Context, a *rotation.Authority) error
	// RaiseLastExpiry raises a generation's LastExpiry to until, which PutAuthority leaves alone.
	RaiseLastExpiry(ctx context.Context, authority string, generation int, until time.Time) error
	// LastExpiry returns the latest of a destination's roots for clients.
	LastExpiry(ctx context.Context, destination string) (time.Time, error)
	PutGuard(ctx context.Context, g *Guard) error
	PutBlock(ctx context.Context, target Target, blocked bool) error
	PutSerialRange(ctx context.Context, r SerialRange) error
	// RevokeCertificates revokes all the target's credentials, whatever the time is,
	// and returns how many commands were running at each destination.
	RevokeCertificates(ctx context.Context, target Target, revision int64, now time.Time) ([]RevocationResult, error)
	// DropSerials forgets the ranges and the revocations of a destination that is removed.
	DropSerials(ctx context.Context, destination string) error
	PutRevocation(ctx context.Context, destination string, r Revocation, now time.Time) error
	// IsRevoked reports whether any of these entries of a [SerialSet] is revoked.
	IsRevoked(ctx context.Context, entries []string) (bool, error)
	PutResult(ctx context.Context, attempt string, result []byte, until time.Time) error
	// PutReplica counts the replica's Beat up by itself.
	PutReplica(ctx context.Context, r Replica) error
	RemoveReplica(ctx context.Context, id string) error
	PutSpareKey(ctx context.Context, label string, key pki.Key) error
	// TakeSpareKey reports whether the key was a spare, which it is no more.
	TakeSpareKey(ctx context.Context, name string) (bool, error)
	DropSpareKeys(ctx context.Context) error
	PutCommand(ctx context.Context, c *Command) error
	// TakeCommand removes a command and returns it.
	TakeCommand(ctx context.Context, destination string, id int64) (*Command, error)
	PutSession(ctx context.Context, s *Session) error
	// EndSessions ends all that an agent has, or for "" all there are, unless they had
	// expired at settled. It returns how many it ended.
	EndSessions(ctx context.Context, agent string, now, settled time.Time) (int64, error)
	// AddTrailEntry adds u to the trail of the session with that Seq.
	AddTrailEntry(ctx context.Context, session int64, u policy.TrailEntry) error
	// PinParam leaves a value that is already there.
	PinParam(ctx context.Context, session int64, name, value string) error
	PutIdempotencyRecord(ctx context.Context, id string, r *IdempotencyRecord) error
	PutApproval(ctx context.Context, a *Approval) error
	MarkAnnounced(ctx context.Context, approval string) error
	PutCheckpointKey(ctx context.Context, s *CheckpointKey) error
	PutCheckpoint(ctx context.Context, c ledger.Signed) error
	// UseNonce remembers an id that is good once, a webhook's or a bearer token's. It
	// reports whether that was new in its scope, or spent by the same attempt.
	UseNonce(ctx context.Context, scope, id, attempt string, until time.Time) (bool, error)
	// Origin returns the session that a platform's session or a workload's run
	// has had. It is "" for one that ended before it had any.
	Origin(ctx context.Context, origin string) (session string, known bool, err error)
	// PutOrigin keeps that until a time.
	PutOrigin(ctx context.Context, origin, session string, until time.Time) error
	// DeleteExpired drops some of the working state that is of no use after now, and of
	// the records that were pruned, and reports whether there may be more.
	DeleteExpired(ctx context.Context, now time.Time) (more bool, err error)
	// Append adds records to the ledger and to its tree, and moves its head.
	Append(ctx context.Context, records []ledger.Record, head Head) error
}

// Head is the end of the ledger, and the one row that every commit locks.
type Head struct {
	Seq int64 // of the last record
	// Time never goes back, so that records can be searched by it. It may be ahead, and decides nothing.
	Time    time.Time
	Settled time.Time // see [clock]
	Series  int64     // the number of the last series of serials
	Pruned  int64     // the seq up to which records are gone
	Epoch   int64     // changes at each recovery, after which seqs and versions are used again
	Versions
}

// Versions count the changes that can overturn a decision. A commit that finds
// them as they were when a request was decided has nothing to check again.
type Versions struct {
	PolicyVersion int // the version in force
	RootVersion   int // grows when any authority changes
	// RevocationVersion grows when anything is revoked, removed or lifted, and a recovery moves it far on.
	// It is the revision of the revocations that guards follow.
	RevocationVersion int64
	ResetVersion      int // grows with Standing when that is about an agent, a destination or a guard
}

// storeError is what a caller learns when the store fails.
func storeError(err error) error {
	if _, ours := errors.AsType[*ca.Error](err); ours || err == nil {
		return err
	}
	return ca.Errorf(ca.StoreUnavailable, "the CA cannot use its database, so nothing was handed out").
		WithHint("try again; an operator finds the cause with `mayfly status`").WithCause(err)
}
