package engine

import (
	"context"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// A txn is the transaction that a batch of changes shares. A change reads through it directly, and writes through
// [txn.write] or through the methods in this file, which raise the version that their write calls for.
type txn struct {
	Reader
	txReader
	tx      Tx              // Only this file uses it.
	ctx     context.Context //nolint:containedctx // A commit outlives any one request in it.
	head    Head
	records []ledger.Record
	// now and settled are the commit's one reading of the [clock].
	now, settled time.Time

	// These say how to undo the running change.
	keptHead    Head
	keptRecords int
	wrote       bool           // the store has writes that a failure must undo
	refusal     *ledger.Record // is recorded in place of the change
}

// A versionedWriter has the writes after which replicas must load a new snapshot.
type versionedWriter interface {
	PutPolicy(ctx context.Context, version int, source []byte, files map[string]string) error
	PutAuthority(ctx context.Context, a *rotation.Authority) error
	PutBlock(ctx context.Context, target Target, blocked bool) error
	// RevokeCertificates revokes all of the target's credentials, whatever the time is.
	// It returns how many commands were running at each destination.
	RevokeCertificates(ctx context.Context, target Target, revision int64, now time.Time) ([]RevocationResult, error)
	PutRevocation(ctx context.Context, destination string, r Revocation, now time.Time) error
	// DropSerials deletes the serial ranges and the revocations of a destination that is removed.
	DropSerials(ctx context.Context, destination string) error
}

// A claimer has the writes that only one contender wins. A claim that loses writes nothing.
type claimer interface {
	// UseNonce stores an id that is good once, such as a webhook's or a bearer token's.
	// It reports whether the id is new in its scope, or was used by the same attempt.
	UseNonce(ctx context.Context, scope, id, attempt string, until time.Time) (bool, error)
	// TakeSpareKey removes a key from the spare keys, and reports whether it was among them.
	TakeSpareKey(ctx context.Context, name string) (bool, error)
}

// write returns the store's writes that raise no version.
func (t *txn) write() writer {
	t.wrote = true
	return t.tx
}

// record appends r to the ledger.
func (t *txn) record(r ledger.Record) {
	t.head.Seq++
	r.Seq = t.head.Seq
	r.Time = t.head.Time
	r.PolicyVersion = t.head.PolicyVersion
	t.records = append(t.records, r)
}

// refuse returns err, which the change must return too. The ledger then gets r as a refusal, and nothing else.
func (t *txn) refuse(r ledger.Record, err error) error {
	t.refusal = new(asRefusal(r, err))
	return err
}

func asRefusal(r ledger.Record, err error) ledger.Record {
	r.Outcome = ledger.Refused
	r.Reason = ca.ReasonOf(err)
	return r
}

// keepWrites makes the change's writes stand although it returns an error. It must be the change's last step.
// It is for a change whose answer is an error, such as "your request now waits for approval".
func (t *txn) keepWrites() {
	t.keptHead = t.head
	t.keptRecords = len(t.records)
	t.wrote = false
	t.refusal = nil
}

// claimNonce is [claimer.UseNonce].
func (t *txn) claimNonce(scope, id, attempt string, until time.Time) (bool, error) {
	won, err := t.tx.UseNonce(t.ctx, scope, id, attempt, until)
	t.wrote = t.wrote || won
	return won, err
}

// claimSpareKey is [claimer.TakeSpareKey].
func (t *txn) claimSpareKey(name string) (bool, error) {
	won, err := t.tx.TakeSpareKey(t.ctx, name)
	t.wrote = t.wrote || won
	return won, err
}

// putPolicy stores p as the next version.
func (t *txn) putPolicy(p *policy.Policy) error {
	t.wrote = true
	t.head.PolicyVersion++
	return t.tx.PutPolicy(t.ctx, t.head.PolicyVersion, p.Source, p.Files)
}

// putAuthority stores a new or changed authority.
func (t *txn) putAuthority(a *rotation.Authority) error {
	t.wrote = true
	t.head.RootVersion++
	a.ETag = newID()
	return t.tx.PutAuthority(t.ctx, a)
}

// putBlock sets or lifts a block.
func (t *txn) putBlock(target Target, blocked bool) error {
	t.wrote = true
	t.head.RevocationVersion++
	return t.tx.PutBlock(t.ctx, target, blocked)
}

// revokeCertificates revokes all of the target's credentials so far, and returns the commands that were running.
// The credentials stay revoked even if a block is lifted later.
func (t *txn) revokeCertificates(target Target) ([]RevocationResult, error) {
	t.wrote = true
	t.head.RevocationVersion++
	if target.By.canBeBlocked() {
		t.head.ResetVersion++ // Whole series are revoked, so every replica must start new ones.
	}
	return t.tx.RevokeCertificates(t.ctx, target, t.head.RevocationVersion, t.now)
}

// putRevocation adds one entry to a destination's revocations.
func (t *txn) putRevocation(destination, serials string, keepUntil time.Time) error {
	t.wrote = true
	t.head.RevocationVersion++
	r := Revocation{Serials: serials, Revision: t.head.RevocationVersion, KeepUntil: keepUntil}
	return t.tx.PutRevocation(t.ctx, destination, r, t.now)
}

// dropSerials forgets the serials of a destination that is removed.
// Its name may come back as another kind, whose serials have another form.
func (t *txn) dropSerials(destination string) error {
	t.resetCallers()
	return t.tx.DropSerials(t.ctx, destination)
}

// removeGuard takes a guard's rights away.
func (t *txn) removeGuard(g *Guard, by string) error {
	t.resetCallers()
	g.Removed = true
	t.record(g.newRecord(ledger.EventGuardRemove, ledger.Changed, by))
	return t.tx.PutGuard(t.ctx, g)
}

func (t *txn) resetCallers() {
	t.wrote = true
	t.head.RevocationVersion++
	t.head.ResetVersion++
}

// startEpoch is for a recovery. It moves the revocation version to at least the given value, and starts a new epoch.
func (t *txn) startEpoch(leastRevision int64) {
	t.resetCallers()
	t.head.RevocationVersion = max(t.head.RevocationVersion, leastRevision)
	t.head.Epoch = max(t.head.Epoch+1, t.head.RevocationVersion)
}
