package engine

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

// A Recovery is what [Recover] found and did.
type Recovery struct {
	// These count the ledger's records: according to the witness, and in the store before the recovery.
	RecordsWitnessed, RecordsStored int64
	WitnessedAt                     time.Time // zero if there was no witness
	// WitnessLost means that the witness knows no more than the store, so it may have been restored too.
	WitnessLost bool

	SessionsEnded int64
	GuardTokens   int      // unused enrolment tokens that were voided
	Blocks        []Target // that were put back
	GuardsRemoved []*Guard // that the witness shows to have been removed after the backup

	// LostPolicy is the version that was in force, if the store lacks it. LostSource is that file's fingerprint.
	LostPolicy  int
	LostSource  string
	Replaced    []string // the authorities that got a new root
	Authorities []*rotation.Authority
	Guards      []*Guard // of which the witness cannot say whether they were removed after the backup
	Pins        []string

	locked bool // the recoveryLock is set
}

// Recover makes a restored store safe to serve from. Whatever the lost records revoked or used up belonged to a session
// or a token, so it ends them all. It accepts an empty store, and starts a new CA, only if allowEmpty is set.
// A server that is still running stops serving.
func Recover(ctx context.Context, cfg Config, allowEmpty bool) (*Recovery, error) {
	c := newCA(cfg)
	w, err := c.readWitness(ctx)
	if err != nil {
		return nil, err
	}
	if w == nil {
		w = &witness{}
	}
	backup, err := c.store.Head(ctx)
	if err != nil {
		return nil, storeError(err)
	}
	if backup.Seq == 0 && !allowEmpty {
		const problem = "nothing was changed: the database is empty, so there is nothing to recover"
		return nil, ca.Errorf(ca.StoreBehind, problem).WithHint("check `store` in mayfly.yaml, or restore a backup; " +
			"to give the deployment up and make new roots, add --new-ca")
	}
	snap, err := c.setUpForRecovery(ctx, cfg.ReplaceUnsafeRoot)
	if err != nil {
		return nil, err
	}
	plan := planRecovery(w, backup, snap)
	if plan.Replaced, err = c.replaceUntrustedRoots(ctx, w, backup, snap); err != nil {
		return nil, err
	}
	_, plan.Pins = c.Roots()
	r, err := commitValue(ctx, c, nil, func(t *txn) (*Recovery, error) {
		r := plan
		return &r, t.recover(&r, w)
	})
	if err != nil {
		return nil, err
	}
	signed, err := c.currentCheckpoint(ctx)
	if err != nil {
		return nil, err
	}
	return r, c.writeWitness(ctx, signed)
}

func (c *CA) setUpForRecovery(ctx context.Context, replaceUnsafeRoot bool) (*snapshot, error) {
	if !replaceUnsafeRoot {
		if err := c.requireOwnKeys(ctx); err != nil {
			return nil, err
		}
	}
	// A spare key of the backup may have become a root since, and have leaked.
	if err := c.commit(ctx, func(t *txn) error { return t.write().DropSpareKeys(t.ctx) }); err != nil {
		return nil, err
	}
	if err := c.setUp(ctx, replaceUnsafeRoot); err != nil {
		return nil, err
	}
	return c.current(ctx)
}

// planRecovery compares the witness with the restored store.
func planRecovery(w *witness, backup Head, snap *snapshot) Recovery {
	r := Recovery{RecordsStored: backup.Seq, WitnessedAt: w.Time}
	r.RecordsWitnessed, _ = ledger.SizeOf(w.Checkpoint)
	r.WitnessLost = r.RecordsStored > 0 && r.RecordsWitnessed <= r.RecordsStored
	if w.Policy >= snap.PolicyVersion && w.Policy > 0 && w.PolicySource != ca.Fingerprint(snap.policy.Source) {
		r.LostPolicy = w.Policy
		r.LostSource = w.PolicySource
	}
	r.locked = r.LostPolicy > 0 || r.WitnessLost || w.Blocks.has(recoveryLock)
	r.Blocks = slices.DeleteFunc(w.Blocks.blocked(), snap.blocks.has)
	return r
}

// replaceUntrustedRoots gives a new root to each authority whose restored roots are unsafe, and returns their names.
func (c *CA) replaceUntrustedRoots(ctx context.Context, w *witness, backup Head, snap *snapshot) ([]string, error) {
	guards, err := c.store.Guards(ctx, "")
	if err != nil {
		return nil, storeError(err)
	}
	guarded := slices.Collect(maps.Values(w.Guards))
	for _, g := range guards {
		guarded = append(guarded, g.Destination)
	}
	var replaced []string
	for _, a := range snap.authorities {
		// A root that was dropped after the backup may have leaked, and guards would install it again.
		dropped := w.Oldest[a.ID] > a.trusted[0].number
		// In a store of format 1, SSH serials were random, so no revocation list can name the lost ones.
		randomSerials := backup.Series < firstSeries && a.Purpose == rotation.ForClients && a.Kind.Traits().ShortSerials
		if dropped || randomSerials && slices.Contains(guarded, a.Destination) {
			if err := c.rotate(ctx, a.ID, rotation.Compromise); err != nil {
				return nil, err
			}
			replaced = append(replaced, a.String())
		}
	}
	slices.Sort(replaced)
	return replaced, nil
}

func (t *txn) recover(r *Recovery, w *witness) (err error) {
	if r.SessionsEnded, err = t.write().EndSessions(t.ctx, "", t.now, t.settled); err != nil {
		return err
	}
	record := ledger.Record{Event: ledger.EventRecover, Outcome: ledger.Changed, Caller: callerCA}
	record.AddDetails("lost_checkpoint", w.Checkpoint, "sessions_ended", strconv.FormatInt(r.SessionsEnded, 10))
	t.record(record)
	t.skipLostNumbers(r, w)
	if err := t.recoverBlocks(r); err != nil {
		return err
	}
	if err := t.recoverGuards(r, w); err != nil {
		return err
	}
	if r.Authorities, err = t.Authorities(t.ctx); err != nil {
		return err
	}
	for _, a := range r.Authorities {
		if err := t.recoverAuthority(a); err != nil {
			return err
		}
	}
	return nil
}

func (t *txn) recoverBlocks(r *Recovery) error {
	if err := t.putBlock(restoreLock, false); err != nil {
		return err
	}
	if r.locked {
		if err := t.putBlock(recoveryLock, true); err != nil {
			return err
		}
	}
	for _, target := range r.Blocks {
		record := ledger.Record{Event: ledger.EventRevoke, Outcome: ledger.Changed, Caller: callerCA}
		record.AddDetails("by", string(target.By))
		if target.By == ByAgent {
			record.Agent = target.Name
		} else {
			record.Destination = target.Name
		}
		t.record(record)
		if err := t.putBlock(target, true); err != nil {
			return err
		}
	}
	return nil
}

// recoverGuards removes the guards that have not enrolled, and those that were removed after the backup.
func (t *txn) recoverGuards(r *Recovery, w *witness) error {
	guards, err := t.Guards(t.ctx, "")
	if err != nil {
		return err
	}
	witnessKnows := w.Guards != nil && !r.WitnessLost
	for _, g := range guards {
		switch {
		case g.Key == "":
			r.GuardTokens++
		case !witnessKnows:
			r.Guards = append(r.Guards, g)
			continue
		case w.Guards[g.ID] == "":
			r.GuardsRemoved = append(r.GuardsRemoved, g)
		default:
			continue
		}
		if err := t.removeGuard(g, callerCA); err != nil {
			return err
		}
	}
	return nil
}

// recoverAuthority accounts for the credentials that only the lost records knew of.
func (t *txn) recoverAuthority(a *rotation.Authority) error {
	// No rotation may retire the root before those credentials have expired.
	longest := protocol.HostTTL
	if a.Purpose == rotation.ForClients {
		longest = policy.MaxTTL
	}
	if err := t.write().RaiseLastExpiry(t.ctx, a.ID, a.In(rotation.Active).Number, t.now.Add(longest)); err != nil {
		return err
	}
	if a.Purpose != rotation.ForClients {
		return nil
	}
	if _, err := t.revokeCertificates(Target{ByDestination, a.Destination}); err != nil {
		return err
	}
	// The lost serials are unknown, so revoke every serial below the next series.
	t.head.Series++
	prefix, length := seriesPrefix(a.Kind, t.head.Series)
	floor := protocol.AllBelow + prefix + strings.Repeat("0", length-len(prefix))
	return t.putRevocation(a.Destination, floor, t.head.Time.Add(protocol.MaxSessionTTL))
}

const (
	// firstSeries is the series of a new head. A migrated head has a lower one, until it first gives out a series.
	firstSeries = 100_000_000_000
	// lastSeriesStart leaves room for more series, whatever the clock says.
	lastSeriesStart = 900_000_000_000
	seriesTick      = 10 * time.Millisecond
	// unwitnessedNumbers is more revisions or series than can be used between two saves of the witness.
	unwitnessedNumbers = 10_000
)

var seriesEpoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// skipLostNumbers moves the counters past every value that the lost records can have used. A witness that is newer
// than the store says how far they got. In case it is not, they also move up to the clock, which grows faster.
func (t *txn) skipLostNumbers(r *Recovery, w *witness) {
	revision := t.now.UnixMicro()
	series := min(firstSeries+int64(t.now.Sub(seriesEpoch)/seriesTick), lastSeriesStart)
	if !r.WitnessLost {
		revision = max(revision, w.Revision+unwitnessedNumbers)
		series = max(series, w.Series+unwitnessedNumbers)
	}
	t.head.Series = max(t.head.Series, series, firstSeries)
	t.startEpoch(revision)
}
