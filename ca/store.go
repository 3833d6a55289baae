package ca

import (
	"context"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// A Store keeps all of a deployment's state but its private keys.
type Store interface {
	Reader
	// Records returns the ledger's records that match: newest first, unless f.After is set.
	Records(ctx context.Context, f RecordFilter) ([]Record, error)
	// Tallies counts those of f's agent, session and destination between each edge and the next.
	Tallies(ctx context.Context, f RecordFilter, edges []time.Time) ([]Tally, error)
	// Sessions returns the sessions that match, newest first.
	Sessions(ctx context.Context, f SessionFilter) ([]*Session, error)
	// Certificate returns the record of a certificate's making, or nil.
	Certificate(ctx context.Context, serial string) (*Record, error)
	// Revoked returns the serials of a destination, or of a session, that must be refused.
	Revoked(ctx context.Context, of Target) ([]string, error)
	// Revision returns the seq of the newest revocation among a destination's.
	Revision(ctx context.Context, destination string) (int64, error)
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
	Authorities(ctx context.Context) ([]*Authority, error)
	// Stamps returns their stamps, by id.
	Stamps(ctx context.Context) (map[string]string, error)
	Authority(ctx context.Context, id string) (*Authority, error)
	Session(ctx context.Context, id string) (*Session, error)
	SessionByKey(ctx context.Context, fingerprint string) (*Session, error)
	SessionByToken(ctx context.Context, hash string) (*Session, error)
	// Guards returns a destination's or, for "", all that were not removed.
	Guards(ctx context.Context, destination string) ([]*Guard, error)
	GuardByKey(ctx context.Context, fingerprint string) (*Guard, error)
	GuardByToken(ctx context.Context, hash string) (*Guard, error)
	// Blocks returns the revoked agents and destinations, in a fixed order.
	Blocks(ctx context.Context) ([]Target, error)
	// Trail takes a session's Seq, and never returns nil.
	Trail(ctx context.Context, session int64) (*Trail, error)
	// Approvals returns those that match. A limit of -1 is none.
	Approvals(ctx context.Context, f ApprovalFilter) ([]*Approval, error)
	// Receipt returns one whose credential is valid at now.
	Receipt(ctx context.Context, id string, now time.Time) (*Receipt, error)
	Seal(ctx context.Context) (*Seal, error)
	LastCheckpoint(ctx context.Context) (*ledger.Signed, error)
}

// A Tx is one commit in the making. It sees its own writes.
type Tx interface {
	Reader
	PutPolicy(ctx context.Context, version int, source []byte, files map[string]string) error
	PutAuthority(ctx context.Context, a *Authority) error
	// Cover raises a generation's LastExpiry to until, which PutAuthority leaves alone.
	Cover(ctx context.Context, authority string, generation int, until time.Time) error
	// LastExpiry returns the latest of a destination's roots for clients.
	LastExpiry(ctx context.Context, destination string) (time.Time, error)
	PutGuard(ctx context.Context, g *Guard) error
	PutBlock(ctx context.Context, target Target, blocked bool) error
	// RevokeCertificates revokes, by the record at seq, the target's agent
	// certificates that are valid at now or that have a command running.
	RevokeCertificates(ctx context.Context, target Target, seq int64, now time.Time) ([]Reach, error)
	IsRevoked(ctx context.Context, serial string) (bool, error)
	PutCommand(ctx context.Context, c *Command) error
	// TakeCommand removes a command and returns it.
	TakeCommand(ctx context.Context, destination string, id int64) (*Command, error)
	PutSession(ctx context.Context, s *Session) error
	// EndSessions ends all that an agent has, or for "" all there are, and returns how many were live.
	EndSessions(ctx context.Context, agent string, now time.Time) (int64, error)
	// Extend adds u to the trail of the session with that Seq.
	Extend(ctx context.Context, session int64, u Use) error
	// Pin leaves a value that is already there.
	Pin(ctx context.Context, session int64, name, value string) error
	PutReceipt(ctx context.Context, id string, r *Receipt) error
	PutApproval(ctx context.Context, a *Approval) error
	MarkAnnounced(ctx context.Context, approval string) error
	PutSeal(ctx context.Context, s *Seal) error
	PutCheckpoint(ctx context.Context, c ledger.Signed) error
	// Spend remembers an id that is good once, a webhook's or a bearer token's. It
	// reports whether that was new in its scope, or spent by the same attempt.
	Spend(ctx context.Context, scope, id, attempt string, until time.Time) (bool, error)
	// Origin returns the session that a platform's session or a workload's run
	// has had. It is "" for one that ended before it had any.
	Origin(ctx context.Context, origin string) (session string, known bool, err error)
	// PutOrigin keeps that until a time or, if that is zero, for ever.
	PutOrigin(ctx context.Context, origin, session string, until time.Time) error
	// Forget drops some of the working state that is of no use after now, and of
	// the records that were pruned, and reports whether there may be more.
	Forget(ctx context.Context, now time.Time) (more bool, err error)
	// Append adds records to the ledger and to its tree, and moves its head.
	Append(ctx context.Context, records []Record, head Head) error
}

// Head is the end of the ledger, and the one row that every commit locks.
type Head struct {
	Seq    int64     // of the last record
	Time   time.Time // of the last commit; it never goes back
	Pruned int64     // the seq up to which records are gone
	Epoch  int64     // changes at each recovery, after which seqs and versions are used again
	Versions
}

// Versions count the changes that can overturn a decision. A commit that finds
// them as they were when a request was decided has nothing to check again.
type Versions struct {
	Policy   int // the version in force
	Roots    int // grows when any authority changes
	Standing int // grows when anything is revoked, removed or lifted
}
